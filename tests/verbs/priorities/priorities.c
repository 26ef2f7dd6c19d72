/*
 * Two SCHED_FIFO threads share one CPU, one queue pair and one completion queue. The lower never
 * rests, so the higher preempts it in the middle of every kind of call. A call that then spins for
 * the lower thread never returns.
 */
#define _GNU_SOURCE
#include "../cases.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

enum { LOW = 1, HIGH, WATCHDOG };
/* The depth of both work queues, which the threads use to the full. */
enum { DEPTH = 16, RUN_MICROSECONDS = 500000, PATIENCE_SECONDS = 2 };

static struct end end;
static struct ibv_cq_ex *cq_ex;
static struct ibv_qp_ex *qp_ex;
/* Requests that have been posted, or are about to be, and whose completions have not been taken. */
static atomic_int sends, receives;
static atomic_int sent, received;
static atomic_bool stop;

static void note(enum ibv_wc_status status, enum ibv_wc_opcode opcode)
{
	CHECK(status == IBV_WC_SUCCESS);
	CHECK(atomic_fetch_sub(opcode == IBV_WC_RECV ? &receives : &sends, 1) > 0);
	atomic_fetch_add(opcode == IBV_WC_RECV ? &received : &sent, 1);
}

static void send_one(void)
{
	if (!qp_ex) {
		CHECK(!post(&end, IBV_WR_SEND, buffer_of(&end, 0), NULL, 0));
		return;
	}
	ibv_wr_start(qp_ex);
	qp_ex->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_send(qp_ex);
	ibv_wr_set_sge(qp_ex, end.mr->lkey, (uintptr_t)end.buffer, 0);
	CHECK(!ibv_wr_complete(qp_ex));
}

static void poll_one(void)
{
	if (!cq_ex) {
		struct ibv_wc wc;
		int count = ibv_poll_cq(end.cq, 1, &wc);
		CHECK(count >= 0);
		if (count)
			note(wc.status, wc.opcode);
		return;
	}
	int error = ibv_start_poll(cq_ex, &(struct ibv_poll_cq_attr){ 0 });
	CHECK(!error || error == ENOENT);
	if (!error) {
		note(cq_ex->status, ibv_wc_read_opcode(cq_ex));
		ibv_end_poll(cq_ex);
	}
}

static bool reserve(atomic_int *outstanding)
{
	int count = *outstanding;
	return count < DEPTH && atomic_compare_exchange_strong(outstanding, &count, count + 1);
}

static void step(void)
{
	while (reserve(&receives))
		CHECK(!post_receive(&end, buffer_of(&end, 0)));
	if (reserve(&sends))
		send_one();
	poll_one();
	poll_one();
}

static void *never_rest(void *unused)
{
	while (!stop)
		step();
	return unused;
}

static void *interrupt(void *unused)
{
	while (!stop) {
		usleep(50 + rand() % 100);
		step();
	}
	return unused;
}

static pthread_t start(void *(*body)(void *), int priority)
{
	pthread_t thread;
	CHECK(!pthread_create(&thread, NULL, body, NULL));
	CHECK(!pthread_setschedprio(thread, priority));
	return thread;
}

static void contend(void)
{
	connect_to(end.qp, end.qp->qp_num, 0);
	cpu_set_t one;
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	CHECK(!sched_setaffinity(0, sizeof one, &one));
	CHECK(!pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){ WATCHDOG }));

	pthread_t threads[] = { start(interrupt, HIGH), start(never_rest, LOW) };
	usleep(RUN_MICROSECONDS);
	stop = true;

	struct timespec deadline;
	clock_gettime(CLOCK_MONOTONIC, &deadline);
	deadline.tv_sec += PATIENCE_SECONDS;
	for (int i = 0; i < 2; i++) {
		if (pthread_clockjoin_np(threads[i], NULL, CLOCK_MONOTONIC, &deadline)) {
			printf("a call has not returned, after %d sends\n", sent);
			_exit(1);
		}
	}

	CHECK(!pthread_setschedparam(pthread_self(), SCHED_OTHER, &(struct sched_param){ 0 }));
	CHECK(sent > 0);
	/* No completion may be missing. */
	while (sends || received != sent) {
		while (reserve(&receives))
			CHECK(!post_receive(&end, buffer_of(&end, 0)));
		poll_one();
	}
}

CASE(posts_and_polls_return_though_they_preempt_each_other)
{
	end = open_end();
	create_qp(&end, rc_attributes(&end));
	contend();
}

CASE(extended_posts_and_polls_return_though_they_preempt_each_other)
{
	end = open_end();
	CHECK(cq_ex = ibv_create_cq_ex(end.context, &(struct ibv_cq_init_attr_ex){ .cqe = 2 * DEPTH }));
	end.cq = ibv_cq_ex_to_cq(cq_ex);
	struct ibv_qp_init_attr_ex attributes = rc_attributes(&end);
	attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	attributes.send_ops_flags = IBV_QP_EX_WITH_SEND;
	create_qp(&end, attributes);
	CHECK(qp_ex = ibv_qp_to_qp_ex(end.qp));
	contend();
}
