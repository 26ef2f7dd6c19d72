/* Doing nothing, and leaving without cleaning up. */
#include <sys/socket.h>
#include <sys/time.h>
#include <time.h>

#include "support.h"

CASE(thousands_of_idle_queue_pairs_use_almost_no_processor)
{
	struct end a = open_end(), b = open_end();
	for (int i = 0; i < 1500; i++) {
		a.qp = b.qp = NULL;
		connect_ends(&a, &b);
		CHECK(!post(&a, IBV_WR_RDMA_WRITE, buffer_of(&a, 1), b.buffer, b.mr->rkey));
		while (!ibv_poll_cq(a.cq, 1, &(struct ibv_wc){}))
			;
	}
	/* Every acknowledgement timer has lapsed by then. */
	usleep(300000);
	double before = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
	usleep(500000);
	double used = seconds_on(CLOCK_PROCESS_CPUTIME_ID) - before;
	printf("%.6f s of processor time in half a second\n", used);
	CHECK(used < 0.005);
	send_checked(&a, &b, 'x');
}

static void *wait_for_ever(void *context)
{
	ibv_get_async_event(context, &(struct ibv_async_event){});
	abort();
}

static void leave_threads_at_work(void *unused)
{
	(void)unused;
	struct traffic *traffic = start_traffic();
	spawn(wait_for_ever, traffic->sender.context);
	await_progress(traffic);
}

CASE(exit_with_threads_posting_and_blocked_neither_hangs_nor_crashes)
{
	for (int i = 0; i < 20; i++)
		await_success(start_child(leave_threads_at_work, NULL));
}

static void exit_at_once(int number)
{
	(void)number;
	exit(0);
}

static void poll_until_interrupted(void *unused)
{
	struct end end = open_end();
	(void)unused;
	create_qp(&end, rc_attributes(&end));
	signal(SIGPROF, exit_at_once);
	CHECK(!setitimer(ITIMER_PROF, &(struct itimerval){ .it_value.tv_usec = 5000 }, NULL));
	for (;;)
		CHECK(!ibv_poll_cq(end.cq, 1, &(struct ibv_wc){}));
}

CASE(exit_from_a_signal_handler_in_the_middle_of_a_poll_does_not_hang)
{
	pid_t children[8];
	for (size_t i = 0; i < COUNT(children); i++)
		children[i] = start_child(poll_until_interrupted, NULL);
	for (size_t i = 0; i < COUNT(children); i++)
		await_success(children[i]);
}

enum { ECHOES = 15 };

static struct end connect_over(int side_channel)
{
	struct end end = open_end();
	uint32_t peer;
	create_qp(&end, rc_attributes(&end));
	CHECK(write(side_channel, &end.qp->qp_num, 4) == 4 && read(side_channel, &peer, 4) == 4);
	connect_to(end.qp, peer, 0);
	for (int i = 0; i <= ECHOES; i++)
		CHECK(!post_receive(&end, buffer_of(&end, 1)));
	return end;
}

/* Polls without a pause, as acknowledgements are held back only for a program that answers fast. */
static void spin_until(struct end *end, enum ibv_wc_opcode opcode)
{
	struct ibv_wc wc;
	do {
		while (!ibv_poll_cq(end->cq, 1, &wc))
			;
		CHECK(wc.status == IBV_WC_SUCCESS);
	} while (wc.opcode != opcode);
}

/* Each request but the last is answered, so the last acknowledgement waits for an answer too. */
static void echo_all_but_the_last(void *side_channel)
{
	struct end end = connect_over(*(int *)side_channel);
	for (int i = 0; i < ECHOES; i++) {
		spin_until(&end, IBV_WC_RECV);
		CHECK(!post(&end, IBV_WR_SEND, buffer_of(&end, 1), NULL, 0));
	}
	spin_until(&end, IBV_WC_RECV);
}

/* In a slow build no answer is that fast. A delay keeps the acknowledgement here regardless. */
static void echo_with_a_delay(void *side_channel)
{
	CHECK(!setenv("RXE_FAULT", "delay=5ms", 1));
	echo_all_but_the_last(side_channel);
}

CASE(a_server_that_exits_right_after_its_last_completion_does_not_strand_its_client)
{
	int sides[2];
	CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, sides));
	for (int round = 0; round < 10; round++) {
		pid_t server = start_child(round % 2 ? echo_with_a_delay : echo_all_but_the_last, &sides[0]);
		struct end end = connect_over(sides[1]);
		for (int i = 0; i <= ECHOES; i++) {
			CHECK(!post(&end, IBV_WR_SEND, buffer_of(&end, 1), NULL, 0));
			for (int awaited = i < ECHOES ? 2 : 1; awaited; awaited--)
				CHECK(completion(end.cq).status == IBV_WC_SUCCESS);
		}
		await_success(server);
		close_end(&end);
	}
}
