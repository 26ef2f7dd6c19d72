/* Threads that spin on one CPU all get on. */
#include "driver.h"

static pthread_spinlock_t spin_lock;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static bool sleeps, has_traffic;

static void take_lock(void)
{
	CHECK(!(sleeps ? pthread_mutex_lock(&mutex) : pthread_spin_lock(&spin_lock)));
}

static void give_lock(void)
{
	CHECK(!(sleeps ? pthread_mutex_unlock(&mutex) : pthread_spin_unlock(&spin_lock)));
}

/* A progress thread, like UCX's. Its WRITEs are a millisecond apart. */
static void *poll_under_the_lock(void *unused)
{
	struct end a = open_end(), b = a;
	connect_ends(&a, &b);
	struct ibv_wc wc;
	for (double due = 0, never = 1e30;;) {
		take_lock();
		if (has_traffic && seconds_on(CLOCK_MONOTONIC) > due) {
			CHECK(!post(&a, IBV_WR_RDMA_WRITE, buffer_of(&a, 1), b.buffer, b.mr->rkey));
			due = never;
		}
		if (ibv_poll_cq(a.cq, 1, &wc))
			due = seconds_on(CLOCK_MONOTONIC) + 1e-3;
		give_lock();
		for (volatile int i = 0; i < 3000; i++)
			;
	}
	return unused;
}

static void compete_for_the_lock(void)
{
	use_one_cpu();
	CHECK(!pthread_spin_init(&spin_lock, 0));
	spawn(poll_under_the_lock, NULL);
	for (int i = 0; i < 20; i++) {
		for (double end = seconds_on(CLOCK_MONOTONIC) + 0.02; seconds_on(CLOCK_MONOTONIC) < end;)
			;
		take_lock();
		give_lock();
	}
	_exit(0);
}

CASE(an_idle_poller_does_not_starve_a_thread_that_spins_for_its_lock)
{
	compete_for_the_lock();
}

CASE(a_busy_poller_does_not_starve_a_thread_that_spins_for_its_lock)
{
	has_traffic = true;
	compete_for_the_lock();
}

CASE(a_busy_poller_does_not_starve_a_thread_that_sleeps_for_its_lock)
{
	has_traffic = sleeps = true;
	compete_for_the_lock();
}
