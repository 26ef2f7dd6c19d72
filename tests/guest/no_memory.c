/* A limit on address space, as `ulimit -v` sets. */
#include <sys/resource.h>

#include "guest.h"

static struct end a, b;
static struct rdma_event_channel *events;

static void leave_room(size_t bytes)
{
	unsigned long pages;
	FILE *sizes = fopen("/proc/self/statm", "r");
	CHECK(sizes && fscanf(sizes, "%lu", &pages) == 1);
	rlim_t limit = pages * getpagesize() + bytes;
	CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){ limit, limit }));
}

/* Takes all that malloc has left. */
static void use_up_the_rest(void)
{
	static void *volatile block;
	for (size_t size = LARGE; size; size = size > 1024 ? size / 2 : size - 8)
		while ((block = malloc(size)))
			;
}

enum { KINDS = 11 };

static void *make(long kind)
{
	struct ibv_qp_init_attr_ex qp = rc_attributes(&a);
	struct ibv_ah_attr address = own_address(a.context);
	struct rdma_cm_id *id;
	switch (kind) {
	case 0: return ibv_alloc_pd(a.context);
	case 1: return ibv_reg_mr(a.pd, a.buffer, 64, ALL_ACCESS);
	case 2: return ibv_alloc_mw(a.pd, IBV_MW_TYPE_1);
	case 3: return ibv_create_cq(a.context, 16, NULL, NULL, 0);
	case 4: return ibv_create_qp_ex(a.context, &qp);
	case 5: return ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){ .attr = { 16, 1, 0 } });
	case 6: return ibv_create_ah(a.pd, &address);
	case 7: return ibv_alloc_dm(a.context, &(struct ibv_alloc_dm_attr){ .length = LARGE });
	case 8: return ibv_alloc_td(a.context, &(struct ibv_td_init_attr){});
	case 9: return ibv_alloc_parent_domain(a.context, &(struct ibv_parent_domain_init_attr){ .pd = a.pd });
	default: return rdma_create_id(events, &id, NULL, RDMA_PS_TCP) ? NULL : id;
	}
}

static void set_up(void)
{
	connect_ends(&a, &b);
	CHECK(events = rdma_create_event_channel());
}

static void make_until_refused(void *kind)
{
	set_up();
	leave_room(2 * LARGE);
	while (make((long)kind))
		;
	CHECK(errno == ENOMEM);
	send_checked(&a, &b, 'x');
}

CASE(each_kind_of_object_is_refused_with_enomem_and_the_others_go_on_working)
{
	for (long kind = 0; kind < KINDS; kind++) {
		printf("kind %ld\n", kind);
		await_success(start_child(make_until_refused, (void *)kind));
	}
}

CASE(with_no_memory_at_all_a_program_can_post_fail_and_tear_down)
{
	a = open_end_with_channel();
	set_up();
	leave_room(0);
	use_up_the_rest();
	for (long kind = 0; kind < KINDS; kind++)
		REFUSED(make(kind), ENOMEM);
	REFUSED(ibv_create_comp_channel(a.context), ENOMEM);
	REFUSED(rdma_create_event_channel(), ENOMEM);
	REFUSED(ibv_open_device(a.context->device), ENOMEM);
	struct ibv_cq *fired;
	CHECK(!ibv_req_notify_cq(a.cq, 0));
	send_checked(&a, &b, 'x');
	CHECK(!ibv_get_cq_event(a.cq->channel, &fired, &(void *){ NULL }));
	ibv_ack_cq_events(fired, 1);
	CHECK(write_to(&a, 8, b.buffer + LENGTH, b.mr->rkey) == IBV_WC_REM_ACCESS_ERR);
	close_end(&a);
	close_end(&b);
}

static void start_with_room(void *bytes)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	leave_room((size_t)bytes);
	struct ibv_qp_init_attr_ex qp;
	bool made = (a.context = ibv_open_device(devices[0])) && (a.pd = ibv_alloc_pd(a.context)) &&
		    (a.cq = ibv_create_cq(a.context, 16, NULL, NULL, 0)) &&
		    (qp = rc_attributes(&a), ibv_create_qp_ex(a.context, &qp));
	CHECK(made ? bytes != 0 : errno == ENOMEM);
}

CASE(the_first_queue_pair_is_made_or_refused_whatever_the_room)
{
	for (size_t bytes = 0; bytes < 10 * LARGE; bytes += LARGE / 3)
		await_success(start_child(start_with_room, (void *)bytes));
}
