/* Waiting for rsockets, each case in a process of its own: waits CASE */
#include "sockets.h"
#include <sys/time.h>

/* Older headers and libraries lack these. */
int repoll_create(int flags) __attribute__((weak));
int repoll_ctl(int set, int operation, int fd, struct epoll_event *event) __attribute__((weak));
int repoll_wait(int set, struct epoll_event *events, int room, int timeout) __attribute__((weak));

static struct pair pair;
static int tube[2];
static volatile pid_t sleeper;

/* Waits until the thread `sleeper` is asleep. */
static void await_sleep(void)
{
	for (char path[64], state = 0; state != 'S'; usleep(1000)) {
		sprintf(path, "/proc/self/task/%d/stat", sleeper);
		FILE *file = fopen(path, "r");
		CHECK(!file || (fscanf(file, "%*d %*s %c", &state) == 1 && !fclose(file)));
	}
}

static void *after_sleep(void *deed)
{
	await_sleep();
	((void (*)(void))deed)();
	return NULL;
}

/* Has another thread do something once this one sleeps. */
static void meanwhile(void (*deed)(void))
{
	pthread_t thread;
	sleeper = gettid();
	OK(pthread_create(&thread, NULL, after_sleep, deed));
}

static void speak(void)
{
	say(pair.client, "x");
}

static void fill_tube(void)
{
	CHECK(write(tube[1], "x", 1) == 1);
}

static void rpoll_wakes_for_either_kind_of_descriptor(void)
{
	struct pollfd fds[] = { { tube[0], POLLIN, 0 }, { pair.server, POLLIN, 0 }, { -1, POLLIN, 1 } };
	CHECK(rpoll(fds, 3, 5) == 0);
	meanwhile(speak);
	CHECK(rpoll(fds, 3, -1) == 1 && !fds[0].revents && fds[1].revents == POLLIN);
	hear(pair.server, "x");
	meanwhile(fill_tube);
	CHECK(rpoll(fds, 3, -1) == 1 && fds[0].revents == POLLIN && !fds[1].revents);
	fds[1].events = POLLOUT;
	CHECK(rpoll(fds, 3, -1) == 2 && fds[1].revents == POLLOUT && !fds[2].revents);
}

static int select_both(fd_set *in, struct timeval *limit)
{
	FD_ZERO(in);
	FD_SET(tube[0], in);
	FD_SET(pair.server, in);
	return rselect(FD_SETSIZE, in, NULL, NULL, limit);
}

static void rselect_wakes_for_either_kind_of_descriptor(void)
{
	fd_set in;
	struct timeval limit = { 0, 5000 };
	CHECK(select_both(&in, &limit) == 0 && !FD_ISSET(pair.server, &in) && !limit.tv_usec);
	meanwhile(speak);
	CHECK(select_both(&in, NULL) == 1 && FD_ISSET(pair.server, &in) && !FD_ISSET(tube[0], &in));
	hear(pair.server, "x");
	meanwhile(fill_tube);
	CHECK(select_both(&in, NULL) == 1 && FD_ISSET(tube[0], &in));
	OK(close(tube[0]));
	FAILS(select_both(&in, NULL), EBADF);
}

static int watch(int set, int operation, int fd, unsigned events)
{
	return repoll_ctl(set, operation, fd, &(struct epoll_event){ events, { .fd = fd } });
}

/* The descriptor of the next event, or -1. */
static int next_in(int set, int milliseconds)
{
	struct epoll_event event;
	int count = repoll_wait(set, &event, 1, milliseconds);
	CHECK(count >= 0);
	return count ? event.data.fd : -1;
}

static void repoll_reports_both_kinds_in_turn_while_they_are_ready(void)
{
	int set = repoll_create(0);
	OK(watch(set, EPOLL_CTL_ADD, pair.server, EPOLLIN));
	OK(watch(set, EPOLL_CTL_ADD, tube[0], EPOLLIN));
	FAILS(watch(set, EPOLL_CTL_ADD, pair.server, EPOLLIN), EEXIST);
	FAILS(watch(set, EPOLL_CTL_MOD, pair.client, EPOLLIN), ENOENT);
	CHECK(next_in(set, 5) == -1);
	meanwhile(speak);
	CHECK(next_in(set, -1) == pair.server && next_in(set, 0) == pair.server);
	hear(pair.server, "x");
	meanwhile(fill_tube);
	CHECK(next_in(set, -1) == tube[0]);
	OK(watch(set, EPOLL_CTL_MOD, pair.server, EPOLLOUT));
	CHECK(next_in(set, 0) + next_in(set, 0) == pair.server + tube[0]);
	OK(watch(set, EPOLL_CTL_DEL, tube[0], 0));
	OK(rclose(pair.server));
	CHECK(next_in(set, 0) == -1);
	OK(rclose(set));
}

static void repoll_reports_an_edge_and_a_single_shot_once(void)
{
	int set = repoll_create(0);
	OK(watch(set, EPOLL_CTL_ADD, pair.server, EPOLLIN | EPOLLET));
	for (int round = 0; round < 3; round++) {
		speak();
		CHECK(next_in(set, -1) == pair.server);
		/* The first messages of a connection may each make an edge. */
		while (next_in(set, 20) != -1)
			CHECK(round == 0);
	}
	OK(watch(set, EPOLL_CTL_MOD, pair.server, EPOLLIN | EPOLLONESHOT));
	CHECK(next_in(set, 0) == pair.server);
	speak();
	CHECK(next_in(set, 20) == -1);
}

static void repoll_follows_a_socket_from_before_it_listens(void)
{
	int set = repoll_create(0), listener = bound(SOCK_STREAM);
	OK(watch(set, EPOLL_CTL_ADD, listener, EPOLLIN));
	OK(rlisten(listener, 1));
	CHECK(next_in(set, 0) == -1);
	OK(connect_to(fresh(SOCK_STREAM), name_of(listener)));
	CHECK(next_in(set, -1) == listener);
}

/* Closes every descriptor, as a daemon does, and gives their numbers to one file. */
static int crowd_out(int spared)
{
	int file = fileno(tmpfile());
	for (int fd = 3; fd < 200; fd++)
		CHECK(fd == spared || dup2(file, fd) == fd);
	return file;
}

static void check_crowd(int file, int spared)
{
	for (int fd = 3; fd < 200; fd++)
		CHECK(fd == spared || lseek(fd, 0, SEEK_END) == lseek(file, 0, SEEK_SET));
}

static void a_forked_child_that_waits_keeps_the_descriptors_that_it_has_reused(void)
{
	/* This thread has waited, and no socket remembers that. */
	CHECK(!ready(pair.server, POLLIN, 20));
	OK(rclose(pair.client));
	OK(rclose(pair.server));
	pid_t child = fork();
	if (!child) {
		int file = crowd_out(-1);
		CHECK(!ready(listening(), POLLIN, 20));
		check_crowd(file, -1);
		exit(0);
	}
	reap(child);
}

static int shared_set;

static void fork_and_close_the_set(void)
{
	pid_t child = fork();
	if (!child) {
		int file = crowd_out(shared_set);
		OK(rclose(shared_set));
		check_crowd(file, shared_set);
		_exit(0);
	}
	reap(child);
	speak();
}

static void a_forked_child_that_closes_a_set_leaves_the_parents_waiter_alone(void)
{
	shared_set = repoll_create(0);
	OK(watch(shared_set, EPOLL_CTL_ADD, pair.server, EPOLLIN));
	meanwhile(fork_and_close_the_set);
	CHECK(next_in(shared_set, -1) == pair.server);
	hear(pair.server, "x");
}

static void a_forked_child_keeps_the_ordinary_descriptors_of_a_set(void)
{
	int set = repoll_create(0);
	OK(watch(set, EPOLL_CTL_ADD, pair.server, EPOLLOUT));
	OK(watch(set, EPOLL_CTL_ADD, tube[0], EPOLLIN));
	pid_t child = fork();
	if (!child) {
		CHECK(next_in(set, 0) == -1);
		fill_tube();
		CHECK(next_in(set, -1) == tube[0]);
		exit(0);
	}
	reap(child);
	CHECK(next_in(set, 0) + next_in(set, 0) == pair.server + tube[0]);
}

static volatile int handled;

static void note(int signal)
{
	handled = signal;
}

static void interrupt(void)
{
	OK(tgkill(getpid(), sleeper, SIGUSR1));
}

static void interrupt_and_speak(void)
{
	for (interrupt(); !handled;)
		usleep(1000);
	await_sleep();
	speak();
}

static void a_signal_interrupts_a_read_unless_its_handler_restarts_calls(void)
{
	struct sigaction action = { .sa_handler = note, .sa_flags = SA_RESTART };
	OK(sigaction(SIGUSR1, &action, NULL));
	meanwhile(interrupt_and_speak);
	hear(pair.server, "x");
	meanwhile(interrupt);
	FAILS(rpoll(&(struct pollfd){ pair.server, POLLIN, 0 }, 1, -1), EINTR);
	action.sa_flags = 0;
	OK(sigaction(SIGUSR1, &action, NULL));
	meanwhile(interrupt);
	FAILS(rread(pair.server, &action, 1), EINTR);
}

static void a_read_gives_up_at_its_time_limit(void)
{
	struct timeval limit = { 0, 5000 };
	OK(rsetsockopt(pair.server, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit));
	FAILS(rread(pair.server, &limit, 1), EAGAIN);
}

static void *read_for_ever(void *unused)
{
	sleeper = gettid();
	FAILS(rread(pair.server, &unused, 1), EBADF);
	return NULL;
}

static void a_reader_can_be_cancelled_and_wakes_when_its_socket_is_closed(void)
{
	pthread_t reader;
	void *result;
	OK(pthread_create(&reader, NULL, read_for_ever, NULL));
	await_sleep();
	OK(pthread_cancel(reader));
	CHECK(!pthread_join(reader, &result) && result == PTHREAD_CANCELED);
	speak();
	hear(pair.server, "x");
	OK(pthread_create(&reader, NULL, read_for_ever, NULL));
	await_sleep();
	OK(rclose(pair.server));
	OK(pthread_join(reader, NULL));
}

int main(int argc, char **argv)
{
	static const struct named_case cases[] = {
		CASE(rpoll_wakes_for_either_kind_of_descriptor),
		CASE(rselect_wakes_for_either_kind_of_descriptor),
		CASE(repoll_reports_both_kinds_in_turn_while_they_are_ready),
		CASE(repoll_reports_an_edge_and_a_single_shot_once),
		CASE(repoll_follows_a_socket_from_before_it_listens),
		CASE(a_forked_child_that_waits_keeps_the_descriptors_that_it_has_reused),
		CASE(a_forked_child_that_closes_a_set_leaves_the_parents_waiter_alone),
		CASE(a_forked_child_keeps_the_ordinary_descriptors_of_a_set),
		CASE(a_signal_interrupts_a_read_unless_its_handler_restarts_calls),
		CASE(a_read_gives_up_at_its_time_limit),
		CASE(a_reader_can_be_cancelled_and_wakes_when_its_socket_is_closed),
		{ 0 },
	};
	pair = connected();
	OK(pipe(tube));
	return run_case(cases, argc, argv);
}
