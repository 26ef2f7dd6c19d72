/* Children that are forked while the parent's threads are inside the library. */
#include <poll.h>

#include "support.h"

enum { FORKS = 20 };

static void do_nothing(void *unused)
{
	(void)unused;
}

CASE(traffic_carries_on_through_fork_and_system)
{
	struct traffic *traffic = start_traffic();
	for (int i = 0; i < FORKS; i++) {
		await_success(start_child(do_nothing, NULL));
		CHECK(!system("exit 0"));
		await_progress(traffic);
	}
	stop_traffic(traffic);
}

static void use_inherited_handles(void *argument)
{
	struct end *end = argument;
	struct ibv_qp_init_attr_ex shape = rc_attributes(end);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };
	struct ibv_async_event event;

	CHECK(post(end, IBV_WR_SEND, buffer_of(end, 1), NULL, 0));
	CHECK(post_receive(end, buffer_of(end, 1)));
	CHECK(ibv_poll_cq(end->cq, 1, &(struct ibv_wc){}) < 0);
	CHECK(ibv_req_notify_cq(end->cq, 0) && ibv_resize_cq(end->cq, 128));
	CHECK(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE));
	CHECK(ibv_query_qp(end->qp, &attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){}));
	CHECK(ibv_get_async_event(end->context, &event));
	CHECK(!ibv_alloc_pd(end->context) && !ibv_reg_mr(end->pd, end->buffer, 1, 0));
	CHECK(!ibv_create_cq(end->context, 1, NULL, NULL, 0) && !ibv_create_qp_ex(end->context, &shape));
	/* Clean-up code runs in children too. Whatever it is told, the parent must not notice. */
	ibv_destroy_qp(end->qp);
	ibv_destroy_cq(end->cq);
	ibv_dereg_mr(end->mr);
	ibv_dealloc_pd(end->pd);
	ibv_close_device(end->context);
}

CASE(a_child_gets_errors_from_busy_handles_and_tears_nothing_down)
{
	struct traffic *traffic = start_traffic();
	for (int i = 0; i < FORKS; i++) {
		await_success(start_child(use_inherited_handles, i % 2 ? &traffic->sender : &traffic->receiver));
		await_progress(traffic);
	}
	stop_traffic(traffic);
}

static void start_afresh(void *unused)
{
	struct end a = {}, b = {};
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;
	(void)unused;
	connect_ends(&a, &b);
	send_checked(&a, &b, 'x');
	CHECK(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) && !rdma_destroy_id(id));
	rdma_destroy_event_channel(channel);
	close_end(&a);
	close_end(&b);
}

static void *keep_starting_afresh(void *stopping)
{
	while (!*(atomic_bool *)stopping)
		start_afresh(NULL);
	return NULL;
}

CASE(a_child_forked_in_the_middle_of_any_call_can_open_the_device_itself)
{
	atomic_bool stopping = false;
	pthread_t thread = spawn(keep_starting_afresh, &stopping);
	for (int i = 0; i < 2 * FORKS; i++)
		await_success(start_child(start_afresh, NULL));
	stopping = true;
	CHECK(!pthread_join(thread, NULL));
}

static void try_to_take_the_event(void *argument)
{
	struct ibv_cq *cq = argument;
	struct ibv_comp_channel *channel = cq->channel;
	CHECK(ibv_get_cq_event(channel, &cq, &(void *){ NULL }));
}

CASE(a_child_leaves_its_parents_events_alone)
{
	struct end a = {}, b = open_end_with_channel();
	connect_ends(&a, &b);
	CHECK(!ibv_req_notify_cq(b.cq, 0));
	send_checked(&a, &b, 'x');
	struct pollfd event = { .fd = b.cq->channel->fd, .events = POLLIN };
	CHECK(poll(&event, 1, -1) == 1);
	await_success(start_child(try_to_take_the_event, b.cq));
	CHECK(poll(&event, 1, 0) == 1);
}
