/* Verbs calls in signal handlers. */
#include <setjmp.h>
#include <sys/time.h>

#include "guest.h"

static struct end a, b;
static sigjmp_buf escape;

static void tear_down(int number)
{
	(void)number;
	move_to(a.qp, IBV_QPS_ERR);
	close_end(&a);
	close_end(&b);
	exit(0);
}

static void jump_out(int number)
{
	siglongjmp(escape, number);
}

static void post_and_poll_for(long microseconds)
{
	CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){ .it_value.tv_usec = microseconds }, NULL));
	for (;;) {
		CHECK(!post(&a, IBV_WR_RDMA_WRITE, buffer_of(&a, LENGTH), b.buffer, b.mr->rkey));
		while (!ibv_poll_cq(a.cq, 1, &(struct ibv_wc){}))
			;
	}
}

static void be_interrupted(void *argument)
{
	long round = (long)argument;
	/* Before the device is opened, or after, and for one signal or for good. */
	struct sigaction action = { .sa_handler = tear_down, .sa_flags = round & 2 ? SA_RESETHAND : 0 };
	CHECK(round & 1 || !sigaction(SIGALRM, &action, NULL));
	connect_ends(&a, &b);
	CHECK(!(round & 1) || !sigaction(SIGALRM, &action, NULL));
	post_and_poll_for(2000 + 137 * round);
}

CASE(a_handler_that_interrupts_a_post_or_a_poll_may_destroy_everything)
{
	for (long round = 0; round < 24; round++)
		await_success(start_child(be_interrupted, (void *)round));
}

CASE(a_handler_may_jump_out_of_a_post_or_a_poll)
{
	signal(SIGALRM, jump_out);
	for (volatile int round = 0; round < 24; round++) {
		a = b = (struct end){};
		connect_ends(&a, &b);
		if (!sigsetjmp(escape, 1))
			post_and_poll_for(1000 + 137 * round);
		close_end(&a);
		close_end(&b);
	}
}

static atomic_int heard;

static void query(int number, siginfo_t *info, void *context)
{
	(void)number, (void)context;
	CHECK(info->si_code == SI_QUEUE && info->si_pid == getpid() && info->si_value.sival_int == heard);
	CHECK(!ibv_query_qp(a.qp, &(struct ibv_qp_attr){}, IBV_QP_STATE, &(struct ibv_qp_init_attr){}));
	heard++;
}

enum { SIGNALS = 200 };

static void *send_signals(void *unused)
{
	sigset_t all;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	for (int i = 0; i < SIGNALS; i++) {
		CHECK(!sigqueue(getpid(), SIGUSR1, (union sigval){ .sival_int = i }));
		while (heard == i)
			usleep(50);
	}
	return unused;
}

CASE(a_signal_that_had_to_wait_comes_once_and_with_its_details)
{
	connect_ends(&a, &b);
	CHECK(!sigaction(SIGUSR1, &(struct sigaction){ .sa_sigaction = query, .sa_flags = SA_SIGINFO }, NULL));
	pthread_t sender = spawn(send_signals, NULL);
	while (heard < SIGNALS)
		CHECK(!ibv_poll_cq(a.cq, 1, &(struct ibv_wc){}));
	CHECK(!pthread_join(sender, NULL) && heard == SIGNALS);
}
