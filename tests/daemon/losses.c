/* What a program sees when its daemon, its device or its descriptors go. */
#include "../verbs/cases.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <time.h>

static void exchange(struct end *a, struct end *b)
{
	strcpy(a->buffer, "hello");
	CHECK(write_to(a, 6, b->buffer, b->mr->rkey) == IBV_WC_SUCCESS);
	CHECK(!strcmp(b->buffer, "hello"));
}

static void close_end(struct end *end)
{
	CHECK(!end->qp || !ibv_destroy_qp(end->qp));
	CHECK(!ibv_dereg_mr(end->mr) && !ibv_destroy_cq(end->cq) && !ibv_dealloc_pd(end->pd));
	CHECK(!ibv_close_device(end->context));
}

static void *wait_on_channel(void *channel)
{
	struct ibv_cq *cq;
	void *context;
	CHECK(ibv_get_cq_event(channel, &cq, &context) == -1);
	return NULL;
}

CASE(a_lost_device_is_fatal_and_a_new_one_works)
{
	struct end a = { 0 }, b = { 0 }, c = { 0 }, d = { 0 };
	connect_ends(&a, &b);
	exchange(&a, &b);
	/* The SEND finds no receive, and so is retried for ever. */
	CHECK(!post_receive(&a, buffer_of(&a, 8)));
	CHECK(!post(&b, IBV_WR_RDMA_READ, buffer_of(&b, 8), a.buffer, a.mr->rkey));
	CHECK(completion(b.cq).status == IBV_WC_SUCCESS);
	CHECK(!post(&a, IBV_WR_SEND, buffer_of(&a, 8), NULL, 0));
	pthread_t waiter;
	CHECK(!pthread_create(&waiter, NULL, wait_on_channel, ibv_create_comp_channel(a.context)));
	printf("ready %u %u\n", a.qp->qp_num, b.qp->qp_num);

	await_event(a.context, IBV_EVENT_DEVICE_FATAL);
	await_event(b.context, IBV_EVENT_DEVICE_FATAL);
	for (int i = 0; i < 2; i++)
		CHECK(completion(a.cq).status == IBV_WC_WR_FLUSH_ERR);
	CHECK(!pthread_join(waiter, NULL));
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	printf("flushed at %f\n", now.tv_sec + now.tv_nsec / 1e9);

	/* The old objects stay open while the test brings a new device. */
	getchar();
	CHECK(!ibv_alloc_pd(a.context));
	connect_ends(&c, &d);
	exchange(&c, &d);
	close_end(&a);
	close_end(&b);
	exchange(&d, &c);
}

CASE(work_fails_in_bounded_time_once_the_address_has_gone)
{
	struct end a = { 0 }, b = { 0 };
	connect_ends(&a, &b);
	exchange(&a, &b);
	printf("ready\n");
	while (write_to(&a, LENGTH, b.buffer, b.mr->rkey) == IBV_WC_SUCCESS)
		;
	await_event(a.context, IBV_EVENT_GID_CHANGE);
	close_end(&a);
	close_end(&b);
}

CASE(a_child_outlives_its_parent)
{
	struct end a = { 0 }, b = { 0 };
	connect_ends(&a, &b);
	if (!fork())
		printf("ready\n");
	pause();
}

/* Returns whether it got as far as a queue pair. Either way it gives everything back. */
static int try_to_make_a_queue_pair(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct end end = { .context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL };
	end.pd = end.context ? ibv_alloc_pd(end.context) : NULL;
	end.cq = end.pd ? ibv_create_cq(end.context, 1, NULL, NULL, 0) : NULL;
	struct ibv_qp_init_attr_ex attributes = rc_attributes(&end);
	end.qp = end.cq ? ibv_create_qp_ex(end.context, &attributes) : NULL;
	CHECK(end.qp || errno == EMFILE);
	CHECK(!end.qp || !ibv_destroy_qp(end.qp));
	CHECK(!end.cq || !ibv_destroy_cq(end.cq));
	CHECK(!end.pd || !ibv_dealloc_pd(end.pd));
	CHECK(!end.context || !ibv_close_device(end.context));
	if (devices)
		ibv_free_device_list(devices);
	return !!end.qp;
}

static int open_descriptors(void)
{
	int count = 0;
	for (int fd = 0; fd < 256; fd++)
		count += fcntl(fd, F_GETFD) != -1;
	return count;
}

CASE(each_step_can_run_out_of_descriptors_and_leaves_nothing)
{
	int before = open_descriptors(), made = 0;
	struct rlimit limit = { before, 256 };
	for (; !made; limit.rlim_cur++) {
		CHECK(!setrlimit(RLIMIT_NOFILE, &limit));
		made = try_to_make_a_queue_pair();
		CHECK(open_descriptors() == before);
	}
	CHECK(limit.rlim_cur > before + 4u);
	limit.rlim_cur = limit.rlim_max;
	CHECK(!setrlimit(RLIMIT_NOFILE, &limit));
	struct end a = { 0 }, b = { 0 };
	connect_ends(&a, &b);
	exchange(&a, &b);
}
