/* Completion queues, shared receive queues, and their events. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <time.h>

#include "steps.h"

CASE(a_channel_signals_afresh_for_each_event_and_honours_nonblock)
{
	struct end a, b = {};
	struct ibv_comp_channel *channel = use_channel(&a);
	struct epoll_event edge = { .events = EPOLLIN | EPOLLET };
	struct ibv_cq *cq;
	void *cookie;
	int epoll = epoll_create1(0);
	connect_ends(&a, &b);
	CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, channel->fd, &edge) && !fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	for (int i = 0; i < 3; i++) {
		CHECK(!ibv_req_notify_cq(a.cq, 0));
		CHECK(!post(&a, IBV_WR_RDMA_WRITE, buffer_of(&a, 1), b.buffer, b.mr->rkey));
		CHECK(epoll_wait(epoll, &edge, 1, -1) == 1 && completion(a.cq).status == IBV_WC_SUCCESS);
	}
	for (int i = 0; i < 3; i++)
		CHECK(!ibv_get_cq_event(channel, &cq, &cookie) && cq == a.cq && cookie == &a);
	CHECK(ibv_get_cq_event(channel, &cq, &cookie) == -1 && errno == EAGAIN && !readable(channel->fd));
	/* fio acknowledges more events than it got. */
	ibv_ack_cq_events(a.cq, 5);
	CHECK(!ibv_destroy_qp(a.qp) && !ibv_destroy_cq(a.cq) && !ibv_destroy_comp_channel(channel));
}

CASE(a_destroyed_queue_leaves_no_event_behind)
{
	struct end a, b = {};
	struct ibv_comp_channel *channel = use_channel(&a);
	connect_ends(&a, &b);
	CHECK(!ibv_req_notify_cq(a.cq, 0) && write_to(&a, 1, b.buffer, b.mr->rkey) == IBV_WC_SUCCESS);
	CHECK(poll(&(struct pollfd){ .fd = channel->fd, .events = POLLIN }, 1, -1) == 1);
	CHECK(!ibv_destroy_qp(a.qp) && !ibv_destroy_cq(a.cq) && !readable(channel->fd));
}

static volatile int acknowledged;

static void *acknowledge_late(void *cq)
{
	usleep(50000);
	acknowledged = 1;
	ibv_ack_cq_events(cq, 1);
	return NULL;
}

CASE(destroying_a_queue_waits_for_its_events_to_be_acknowledged)
{
	struct end a, b = {};
	struct ibv_comp_channel *channel = use_channel(&a);
	struct ibv_cq *cq;
	pthread_t thread;
	void *cookie;
	connect_ends(&a, &b);
	CHECK(!ibv_req_notify_cq(a.cq, 0) && write_to(&a, 1, b.buffer, b.mr->rkey) == IBV_WC_SUCCESS);
	CHECK(!ibv_get_cq_event(channel, &cq, &cookie) && !ibv_destroy_qp(a.qp));
	CHECK(!pthread_create(&thread, NULL, acknowledge_late, cq));
	CHECK(!ibv_destroy_cq(cq) && acknowledged);
}

static void ignore(int number)
{
	(void)number;
}

CASE(a_signal_interrupts_a_wait_for_events)
{
	struct end a;
	struct ibv_comp_channel *channel = use_channel(&a);
	struct ibv_cq *cq;
	void *cookie;
	CHECK(!sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore }, NULL));
	ualarm(10000, 10000);
	CHECK(ibv_get_cq_event(channel, &cq, &cookie) == -1 && errno == EINTR);
}

static void *wait_for_ever(void *channel)
{
	struct ibv_cq *cq;
	void *cookie;
	ibv_get_cq_event(channel, &cq, &cookie);
	return NULL;
}

CASE(a_thread_that_waits_for_events_can_be_cancelled)
{
	struct end a;
	struct ibv_comp_channel *channel = use_channel(&a);
	pthread_t thread;
	void *result;
	CHECK(!pthread_create(&thread, NULL, wait_for_ever, channel));
	CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result) && result == PTHREAD_CANCELED);
	CHECK(!ibv_destroy_cq(a.cq) && !ibv_destroy_comp_channel(channel));
}

CASE(a_queue_grows_to_hold_a_million_completions_in_order)
{
	struct end end = open_end();
	struct ibv_recv_wr *bad, request = {};
	struct ibv_qp_init_attr_ex attributes = rc_attributes(&end);
	attributes.cap.max_recv_wr = 1000;
	create_qp(&end, attributes);
	to_init(end.qp);
	CHECK(!ibv_resize_cq(end.cq, 1000000) && end.cq->cqe >= 1000000);
	CHECK(!ibv_modify_qp(end.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE));
	while (request.wr_id < 1000000) {
		if (ibv_post_recv(end.qp, &request, &bad))
			sched_yield();
		else
			request.wr_id++;
	}
	for (uint64_t id = 0; id < 1000000; id++)
		CHECK(completion(end.cq).wr_id == id);
}

CASE(a_reset_withdraws_only_that_queue_pairs_old_completions)
{
	struct end reset = open_end(), other = reset;
	struct ibv_qp_attr error = { .qp_state = IBV_QPS_ERR };
	struct ibv_recv_wr *bad, request = {};
	struct ibv_wc wc;
	create_qp(&reset, rc_attributes(&reset));
	create_qp(&other, rc_attributes(&other));
	struct ibv_qp *order[] = { reset.qp, other.qp, reset.qp };
	for (; request.wr_id < 3; request.wr_id++) {
		struct ibv_qp *qp = order[request.wr_id];
		CHECK(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE));
		to_init(qp);
		CHECK(!ibv_post_recv(qp, &request, &bad) && !ibv_modify_qp(qp, &error, IBV_QP_STATE));
	}
	CHECK(completion(reset.cq).wr_id == 1 && completion(reset.cq).wr_id == 2);
	CHECK(!ibv_poll_cq(reset.cq, 1, &wc));
}

/* says: completion queue */
CASE(an_overflowing_queue_raises_an_event)
{
	struct end a = open_end(), b = {};
	CHECK(a.cq = ibv_create_cq(a.context, 1, NULL, NULL, 0));
	connect_ends(&a, &b);
	for (int i = 0; i <= a.cq->cqe; i++)
		CHECK(!post(&a, IBV_WR_RDMA_WRITE, buffer_of(&a, 1), b.buffer, b.mr->rkey));
	CHECK(await_event(a.context, IBV_EVENT_CQ_ERR).element.cq == a.cq);
}

CASE(a_shared_queue_resizes_and_reports_its_limit_and_last_receive)
{
	struct end a = {}, b = open_end();
	struct ibv_srq_init_attr init = { .attr = { .max_wr = 2, .max_sge = 1 } };
	struct ibv_srq_attr attr = { .max_wr = 8, .srq_limit = 7 };
	struct ibv_qp_init_attr_ex attributes = rc_attributes(&b);
	CHECK(attributes.srq = ibv_create_srq(b.pd, &init));
	create_qp(&b, attributes);
	connect_ends(&a, &b);
	CHECK(!post_receive(&b, buffer_of(&b, 8)) && !ibv_modify_srq(b.qp->srq, &attr, IBV_SRQ_MAX_WR));
	for (int i = 1; i < 8; i++)
		CHECK(!post_receive(&b, buffer_of(&b, 8)));
	CHECK(!ibv_modify_srq(b.qp->srq, &attr, IBV_SRQ_LIMIT));
	CHECK(!ibv_query_srq(b.qp->srq, &attr) && attr.max_wr >= 8 && attr.srq_limit == 7);
	for (int i = 0; i < 2; i++) {
		CHECK(!readable(b.context->async_fd) && !post(&a, IBV_WR_SEND, buffer_of(&a, 8), NULL, 0));
		CHECK(completion(b.cq).qp_num == b.qp->qp_num);
	}
	CHECK(await_event(b.context, IBV_EVENT_SRQ_LIMIT_REACHED).element.srq == b.qp->srq);
	CHECK(!ibv_modify_qp(b.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE));
	CHECK(await_event(b.context, IBV_EVENT_QP_LAST_WQE_REACHED).element.qp == b.qp);
	CHECK(!ibv_destroy_qp(b.qp) && !ibv_destroy_srq(attributes.srq));
}

CASE(a_drained_send_queue_holds_work_until_it_is_resumed)
{
	struct end a = {}, b = {};
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };
	struct ibv_qp_init_attr init;
	connect_ends(&a, &b);
	CHECK(!ibv_modify_qp(a.qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	CHECK(await_event(a.context, IBV_EVENT_SQ_DRAINED).element.qp == a.qp);
	a.buffer[0] = 'x';
	CHECK(!post(&a, IBV_WR_RDMA_WRITE, buffer_of(&a, 1), b.buffer, b.mr->rkey));
	CHECK(write_to(&b, 0, a.buffer, a.mr->rkey) == IBV_WC_SUCCESS && !b.buffer[0]);
	CHECK(!ibv_query_qp(a.qp, &attr, IBV_QP_STATE, &init) && attr.qp_state == IBV_QPS_SQD && !attr.sq_draining);
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(a.qp, &attr, IBV_QP_STATE));
	CHECK(completion(a.cq).status == IBV_WC_SUCCESS && b.buffer[0] == 'x');
}

static uint64_t nanoseconds(struct timespec time)
{
	return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static uint64_t device_clock(struct ibv_context *context)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };
	CHECK(!ibv_query_rt_values_ex(context, &values));
	return nanoseconds(values.raw_clock);
}

CASE(a_completion_is_stamped_between_its_post_and_its_poll)
{
	struct end a = open_end(), b = {};
	struct ibv_cq_init_attr_ex attr = {
		.cqe = 4,
		.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
	};
	struct ibv_cq_ex *cq = ibv_create_cq_ex(a.context, &attr);
	struct timespec now;
	CHECK(a.cq = ibv_cq_ex_to_cq(cq));
	connect_ends(&a, &b);
	uint64_t before = device_clock(a.context);
	CHECK(!post(&a, IBV_WR_RDMA_WRITE, buffer_of(&a, 1), b.buffer, b.mr->rkey));
	while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}) == ENOENT)
		usleep(100);
	uint64_t stamp = ibv_wc_read_completion_ts(cq);
	CHECK(cq->status == IBV_WC_SUCCESS && before <= stamp && stamp <= device_clock(a.context));
	uint64_t wall = ibv_wc_read_completion_wallclock_ns(cq);
	CHECK(!clock_gettime(CLOCK_REALTIME, &now) && nanoseconds(now) - wall < 100000000000ull);
	CHECK(ibv_next_poll(cq) == ENOENT);
	ibv_end_poll(cq);
}
