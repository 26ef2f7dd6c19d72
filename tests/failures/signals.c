/* Signals that arrive during calls, and signals that are meant for the application alone. */
#include "support.h"

static atomic_uint ticks;

static void tick(int number)
{
	(void)number;
	ticks++;
}

static void await_completion_event(struct ibv_cq *cq)
{
	struct ibv_cq *fired;
	AWAIT(ibv_get_cq_event(cq->channel, &fired, &(void *){ NULL }));
	CHECK(fired == cq);
	ibv_ack_cq_events(cq, 1);
}

CASE(a_fast_timer_loses_no_verbs_event_and_breaks_no_command)
{
	start_ticking(tick);
	for (int round = 0; round < 20; round++) {
		struct end a = open_end_with_channel(), b = {};
		struct ibv_async_event event;
		connect_ends(&a, &b);
		for (int i = 0; i < 20; i++) {
			memset(a.buffer, i, LENGTH);
			CHECK(!ibv_req_notify_cq(a.cq, 0));
			CHECK(!post(&a, IBV_WR_RDMA_WRITE, buffer_of(&a, LENGTH), b.buffer, b.mr->rkey));
			await_completion_event(a.cq);
			CHECK(completion(a.cq).status == IBV_WC_SUCCESS && is_filled(b.buffer, LENGTH, i));
		}
		CHECK(!post(&a, IBV_WR_RDMA_WRITE, buffer_of(&a, 1), NULL, b.mr->rkey));
		AWAIT(ibv_get_async_event(b.context, &event));
		CHECK(event.event_type == IBV_EVENT_QP_ACCESS_ERR && event.element.qp == b.qp);
		ibv_ack_async_event(&event);
		close_end(&a);
		close_end(&b);
	}
	CHECK(ticks > 0);
}

CASE(a_fast_timer_loses_no_connection_event)
{
	start_ticking(tick);
	struct rdma_cm_id *listener = start_listening(), *ids[2];
	struct rdma_event_channel *active = rdma_create_event_channel();

	for (int round = 0; round < 30; round++) {
		ids[0] = start_connecting(active);
		ids[1] = await_cm_event(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
		CHECK(!rdma_accept(with_qp(ids[1]), NULL));
		for (int i = 0; i < 2; i++)
			await_cm_event(ids[i], RDMA_CM_EVENT_ESTABLISHED);
		CHECK(!rdma_disconnect(ids[0]));
		for (int i = 1; i >= 0; i--) {
			await_cm_event(ids[i], RDMA_CM_EVENT_DISCONNECTED);
			rdma_destroy_qp(ids[i]);
			CHECK(!rdma_destroy_id(ids[i]));
		}
	}
	CHECK(ticks > 0);
}

/* Each of these signals ends the process if any thread is willing to take it. */
CASE(the_librarys_threads_take_no_signal)
{
	const int fatal[] = { SIGHUP, SIGINT, SIGPIPE, SIGALRM, SIGTERM, SIGUSR1, SIGPROF, SIGRTMIN };
	struct end a = {}, b = {};
	sigset_t all, before;
	connect_ends(&a, &b);
	CHECK(!sigfillset(&all) && !pthread_sigmask(SIG_BLOCK, &all, &before));
	for (size_t i = 0; i < COUNT(fatal); i++) {
		CHECK(!sigismember(&before, fatal[i]));
		CHECK(signal(fatal[i], SIG_DFL) != SIG_ERR && !kill(getpid(), fatal[i]));
		send_checked(&a, &b, i);
		CHECK(sigwaitinfo(&all, NULL) == fatal[i]);
	}
}
