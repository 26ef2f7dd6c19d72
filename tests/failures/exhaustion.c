/* Running out of memory, and of what one process may have. */
#include <sys/resource.h>

#include "support.h"

CASE(a_gibibyte_registers_with_64_kib_of_lockable_memory)
{
	const size_t gibibyte = 1 << 30;
	struct end a = {}, b = {};
	CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 64 << 10, 64 << 10 }));
	connect_ends(&a, &b);
	char *memory = map(gibibyte, PROT_READ | PROT_WRITE);
	CHECK(mlock(memory, 1 << 20));
	struct ibv_mr *mr = ibv_reg_mr(b.pd, memory, gibibyte, ALL_ACCESS);
	CHECK(mr);
	memset(a.buffer, 'x', LENGTH);
	char *places[] = { memory, memory + gibibyte / 2 - 1, memory + gibibyte - LENGTH };
	for (size_t i = 0; i < COUNT(places); i++) {
		CHECK(write_to(&a, LENGTH, places[i], mr->rkey) == IBV_WC_SUCCESS);
		CHECK(is_filled(places[i], LENGTH, 'x'));
	}
}

static void *make_pd(struct end *end)
{
	return ibv_alloc_pd(end->context);
}

static void *make_mr(struct end *end)
{
	return ibv_reg_mr(end->pd, end->buffer, 1, 0);
}

static void *make_ah(struct end *end)
{
	struct ibv_ah_attr address = { .grh = { .sgid_index = 1 }, .is_global = 1, .port_num = 1 };
	memcpy(&address.grh.dgid.raw[10], "\xff\xff\x7f\0\0\1", 6);
	return ibv_create_ah(end->pd, &address);
}

static uint32_t depth = 1;

static void *make_cq(struct end *end)
{
	return ibv_create_cq(end->context, depth, NULL, NULL, 0);
}

static void *make_srq(struct end *end)
{
	return ibv_create_srq(end->pd, &(struct ibv_srq_init_attr){ .attr = { depth, 1, 0 } });
}

static void *make_qp(struct end *end)
{
	struct ibv_qp_init_attr_ex attributes = rc_attributes(end);
	attributes.cap = (struct ibv_qp_cap){ depth, depth, 1, 1, 0 };
	return ibv_create_qp_ex(end->context, &attributes);
}

#define DESTROYER(kind, call) \
	static int destroy_##kind(void *object) { return call(object); }
DESTROYER(pd, ibv_dealloc_pd)
DESTROYER(mr, ibv_dereg_mr)
DESTROYER(ah, ibv_destroy_ah)
DESTROYER(cq, ibv_destroy_cq)
DESTROYER(srq, ibv_destroy_srq)
DESTROYER(qp, ibv_destroy_qp)

/* Makes objects until one is refused, and returns how many there were before it destroyed them. */
static int exhaust(void *(*make)(struct end *), int (*destroy)(void *), int most,
		   void (*meanwhile)(struct end *))
{
	struct end a = {}, b = {};
	void **objects = calloc(most + 1, sizeof *objects);
	int count = 0;
	connect_ends(&a, &b);
	while ((objects[count] = make(&a)))
		CHECK(++count <= most);
	CHECK(errno == ENOMEM && count > 0);
	send_checked(&a, &b, 'x');
	if (meanwhile)
		meanwhile(&a);
	for (int i = 0; i < count; i++)
		CHECK(!destroy(objects[i]));
	CHECK((objects[0] = make(&a)) && !destroy(objects[0]));
	close_end(&a);
	close_end(&b);
	free(objects);
	return count;
}

static void limit_address_space(rlim_t spare)
{
	unsigned long pages;
	FILE *usage = fopen("/proc/self/statm", "r");
	CHECK(usage && fscanf(usage, "%lu", &pages) == 1);
	rlim_t limit = pages * sysconf(_SC_PAGESIZE) + spare;
	CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){ limit, limit }));
}

CASE(queues_that_outgrow_the_address_space_get_enomem)
{
	struct traffic *traffic = start_traffic();
	limit_address_space(256 << 20);
	depth = 1 << 16;
	exhaust(make_cq, destroy_cq, 1000, NULL);
	exhaust(make_srq, destroy_srq, 1000, NULL);
	exhaust(make_qp, destroy_qp, 1000, NULL);
	stop_traffic(traffic);
}

static void send_nothing(struct end *from)
{
	CHECK(!post(from, IBV_WR_SEND, buffer_of(from, 0), NULL, 0));
	CHECK(completion(from->cq).status == IBV_WC_SUCCESS);
}

CASE(a_resize_that_finds_no_memory_leaves_a_wrapped_queue_as_it_was)
{
	enum { RECEIVES = 4 };
	struct end a = {}, b = open_end();
	struct ibv_device_attr most;
	CHECK(!ibv_query_device(b.context, &most));
	struct ibv_qp_init_attr_ex attributes = rc_attributes(&b);
	struct ibv_srq_init_attr shape = { .attr = { RECEIVES, most.max_srq_sge, 0 } };
	struct ibv_srq *srq = attributes.srq = ibv_create_srq(b.pd, &shape);
	create_qp(&b, attributes);
	connect_ends(&a, &b);

	/* Both queues are left one entry short of their ends, and then filled across them. */
	int entries = b.cq->cqe;
	for (int i = 1; i < entries; i++)
		send_checked(&a, &b, i);
	for (uint64_t id = 0; id < RECEIVES; id++) {
		struct ibv_recv_wr *bad, receive = { .wr_id = id };
		CHECK(!ibv_post_srq_recv(srq, &receive, &bad));
	}
	for (int i = 0; i < RECEIVES / 2; i++)
		send_nothing(&a);

	limit_address_space(16 << 20);
	struct ibv_srq_attr size = { .max_wr = most.max_srq_wr };
	CHECK(ibv_modify_srq(srq, &size, IBV_SRQ_MAX_WR) == ENOMEM);
	CHECK(ibv_resize_cq(b.cq, most.max_cqe) == ENOMEM);
	CHECK(!ibv_query_srq(srq, &size) && size.max_wr == shape.attr.max_wr && b.cq->cqe == entries);

	for (int i = 0; i < RECEIVES / 2; i++)
		send_nothing(&a);
	for (uint64_t id = 0; id < RECEIVES; id++) {
		struct ibv_wc wc = completion(b.cq);
		CHECK(wc.status == IBV_WC_SUCCESS && wc.wr_id == id);
	}
	send_checked(&a, &b, 'x');
}

static void make_one_of_each(void *unused)
{
	struct end a = {}, b = {};
	(void)unused;
	connect_ends(&a, &b);
	CHECK(make_ah(&a) && make_srq(&a));
	send_checked(&a, &b, 'y');
}

static void let_another_process_work(struct end *unused)
{
	(void)unused;
	await_success(start_child(make_one_of_each, NULL));
}

/* The two ends of the connection count towards the limit. */
#define REACHES_ITS_LIMIT(kind) \
	CHECK(exhaust(make_##kind, destroy_##kind, device.max_##kind, let_another_process_work) >= \
	      device.max_##kind - 2)

CASE(objects_made_without_end_stop_at_the_stated_limits_which_are_per_process)
{
	struct ibv_device_attr device;
	CHECK(!ibv_query_device(open_device(), &device));
	REACHES_ITS_LIMIT(pd);
	REACHES_ITS_LIMIT(ah);
	REACHES_ITS_LIMIT(cq);
	REACHES_ITS_LIMIT(srq);
	REACHES_ITS_LIMIT(mr);
	REACHES_ITS_LIMIT(qp);
}
