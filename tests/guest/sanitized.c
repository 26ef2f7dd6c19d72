/* Programs for the sanitizers and valgrind: correct ones, and ones with a bug of their own. */
#include "guest.h"

static struct end a, b;

enum { NOTES = 50 };

/* Each note is written before its post, and read and freed by the thread that polls. */
static void *collect(void *unused)
{
	for (int i = 0; i < NOTES; i++) {
		int *note = (int *)(uintptr_t)completion(a.cq).wr_id;
		CHECK(*note == i);
		free(note);
	}
	return unused;
}

CASE(correct_verbs)
{
	connect_ends(&a, &b);
	for (char mark = 0; mark < 10; mark++)
		send_checked(&a, &b, mark);

	/* Nothing has written these bytes, which is nothing to an adapter. */
	struct ibv_mr *from = lend(&a, malloc(LARGE), LARGE), *to = lend(&b, malloc(LARGE), LARGE);
	pthread_t collector = spawn(collect, NULL);
	for (int i = 0; i < NOTES; i++) {
		int *note = malloc(sizeof *note), error;
		*note = i;
		struct ibv_sge sge = { (uintptr_t)from->addr, 1 << i % 18, from->lkey };
		struct ibv_send_wr *bad, request = { .wr_id = (uintptr_t)note, .sg_list = &sge, .num_sge = 1,
			.opcode = IBV_WR_RDMA_WRITE, .wr.rdma = { (uintptr_t)to->addr, to->rkey } };
		while ((error = ibv_post_send(a.qp, &request, &bad)) == ENOMEM)
			usleep(100);
		CHECK(!error);
	}
	CHECK(!pthread_join(collector, NULL));
	/* What has arrived has a value. */
	printf("%s\n", *(char *)to->addr ? "something" : "nothing");

	void *blocks[] = { from->addr, to->addr };
	CHECK(!ibv_dereg_mr(from) && !ibv_dereg_mr(to));
	free(blocks[0]);
	free(blocks[1]);
	close_end(&a);
	close_end(&b);
}

CASE(correct_connection)
{
	struct rdma_cm_id *listener = start_listening();
	struct rdma_cm_id *client = start_connecting(rdma_create_event_channel());
	struct rdma_cm_id *server = with_qp(await_cm_event(listener, RDMA_CM_EVENT_CONNECT_REQUEST));
	CHECK(!rdma_accept(server, NULL));
	await_cm_event(client, RDMA_CM_EVENT_ESTABLISHED);
	await_cm_event(server, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(!rdma_disconnect(client));
	await_cm_event(server, RDMA_CM_EVENT_DISCONNECTED);
	struct rdma_event_channel *channels[] = { listener->channel, client->channel };
	rdma_destroy_qp(client);
	rdma_destroy_qp(server);
	CHECK(!rdma_destroy_id(client) && !rdma_destroy_id(server) && !rdma_destroy_id(listener));
	rdma_destroy_event_channel(channels[0]);
	rdma_destroy_event_channel(channels[1]);
}

CASE(correct_listing)
{
	ibv_free_device_list(ibv_get_device_list(NULL));
	rdma_free_devices(rdma_get_devices(NULL));
}

static char *volatile block;

CASE(buggy_use_after_free)
{
	connect_ends(&a, &b);
	free(block = malloc(8));
	*block = 1;
}

CASE(buggy_leak)
{
	connect_ends(&a, &b);
	for (int i = 0; i < 10; i++)
		block = malloc(4321);
}

CASE(buggy_wild_pointer)
{
	connect_ends(&a, &b);
	*(block = map(1, PROT_NONE)) = 1;
}

static void *poll_and_count(void *counter)
{
	for (int i = 0; i < 100; i++) {
		CHECK(!ibv_poll_cq(a.cq, 1, &(struct ibv_wc){}));
		++*(volatile int *)counter;
	}
	return NULL;
}

CASE(buggy_race)
{
	static int counter;
	connect_ends(&a, &b);
	pthread_t other = spawn(poll_and_count, &counter);
	poll_and_count(&counter);
	CHECK(!pthread_join(other, NULL));
}
