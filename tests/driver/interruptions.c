/* Signals and cancellation end a wait that runs the protocol as they would end any other. */
#include "driver.h"

#include <setjmp.h>
#include <sys/time.h>

static atomic_uint handled;

static void count_signal(int number)
{
	(void)number;
	handled++;
}

/* The signal repeats, because the first may come before the wait has begun. */
static void signal_every(int microseconds, void (*handler)(int), int flags)
{
	CHECK(!sigaction(SIGALRM, &(struct sigaction){ .sa_handler = handler, .sa_flags = flags }, NULL));
	CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){ { 0, microseconds }, { 0, microseconds } }, NULL));
}

static int wait_on_the_channel(struct courier *courier)
{
	return ibv_get_cq_event(courier->to.cq->channel, &(struct ibv_cq *){ NULL }, &(void *){ NULL });
}

CASE(a_signal_interrupts_every_kind_of_wait)
{
	struct courier *courier = start_courier();
	signal_every(2000, count_signal, 0);
	for (int i = 0; i < 30; i++) {
		CHECK(!ibv_req_notify_cq(courier->to.cq, 0));
		CHECK((i % 3 == 2 ? wait_on_the_channel(courier) : waits[i % 3](fd_of(courier), -1)) == -1);
		CHECK(errno == EINTR);
	}
}

CASE(a_signal_that_asks_for_restarts_does_not_interrupt_a_blocked_channel)
{
	struct courier *courier = start_courier();
	signal_every(500, count_signal, SA_RESTART);
	for (int i = 0; i < 20; i++) {
		order_message(courier, i * 1000);
		take_message(courier);
	}
	CHECK(handled > 0);
}

static sigjmp_buf way_out;
static volatile sig_atomic_t may_jump;

static void jump(int number)
{
	(void)number;
	if (may_jump)
		siglongjmp(way_out, 1);
}

CASE(a_handler_may_jump_out_of_an_event_loop)
{
	struct courier *courier = start_courier();
	for (volatile int i = 0; i < 10; i++) {
		CHECK(!ibv_req_notify_cq(courier->to.cq, 0));
		if (!sigsetjmp(way_out, 1)) {
			signal_every(3000, jump, SA_RESTART);
			may_jump = true;
			for (;;)
				wait_with_poll(fd_of(courier), -1);
		}
		may_jump = false;
		signal_every(0, jump, 0);
		order_message(courier, 100);
		take_message(courier);
	}
}

static atomic_int sleepers;

static void *sleep_for_ever(void *argument)
{
	struct courier *courier = argument;
	CHECK(!ibv_req_notify_cq(courier->to.cq, 0));
	int way = sleepers++ % 3;
	way == 2 ? wait_on_the_channel(courier) : waits[way](fd_of(courier), -1);
	CHECK(!"woken");
	return NULL;
}

CASE(a_thread_can_be_cancelled_in_every_kind_of_wait)
{
	struct courier *courier = start_courier();
	for (int i = 0; i < 12; i++) {
		void *result;
		pthread_t thread = spawn(sleep_for_ever, courier);
		while (sleepers == i)
			usleep(100);
		CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result) && result == PTHREAD_CANCELED);
		order_message(courier, 0);
		take_message(courier);
	}
}

static void *idle(void *unused)
{
	for (;;)
		pause();
	return unused;
}

/* The kernel gives a signal to the main thread unless that has it blocked. */
CASE(a_signal_interrupts_the_main_threads_wait_though_another_thread_would_take_it)
{
	struct courier *courier = start_courier();
	struct sigaction action = { .sa_handler = count_signal };
	CHECK(!sigaction(SIGALRM, &action, NULL));
	spawn(idle, NULL);
	for (int way = 0; way < 3; way++) {
		/* A signal may come before the wait has begun, so a message ends each at last. */
		bool interrupted = false;
		for (int i = 0; i < 50 && !interrupted; i++) {
			order_message(courier, 50000);
			ualarm(3000, 0);
			struct ibv_cq *cq = courier->to.cq;
			int result = way == 2 ? wait_on_the_channel(courier) : waits[way](fd_of(courier), -1);
			interrupted = result < 0 && errno == EINTR;
			if (way == 2 && !interrupted) {
				ibv_ack_cq_events(cq, 1);
				completion(cq);
			} else {
				take_message(courier);
			}
		}
		CHECK(interrupted);
	}
}

CASE(each_signal_restarts_a_blocked_channel_or_not_as_its_own_handler_asks)
{
	struct courier *courier = start_courier();
	CHECK(!sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = count_signal }, NULL));
	signal_every(500, count_signal, SA_RESTART);
	for (int i = 0; i < 20; i++) {
		order_message(courier, 3000);
		take_message(courier);
	}
	signal_every(500, count_signal, 0);
	CHECK(!ibv_req_notify_cq(courier->to.cq, 0) && wait_on_the_channel(courier) < 0 && errno == EINTR);
}
