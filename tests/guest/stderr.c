/* Explanations, and what may be at descriptors 0, 1 and 2. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <termios.h>

#include "guest.h"

/* One comes from the calling thread, and one from within the engine. */
static void earn_two_and_carry_on(void)
{
	struct end end = open_end();
	earn_an_explanation(end.context);
	CHECK(write_anew(&end, end.mr, end.buffer + LENGTH, 8) == IBV_WC_REM_ACCESS_ERR);
	CHECK(write_anew(&end, end.mr, end.buffer, 8) == IBV_WC_SUCCESS);
	sigset_t pending;
	CHECK(!sigpending(&pending) && sigisemptyset(&pending));
}

static void fill_then_break(void *kind)
{
	int ends[2];
	char start[6] = "";
	CHECK(kind ? !socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : !pipe(ends));
	CHECK(dup2(ends[1], 2) == 2);
	earn_an_explanation(open_device());
	CHECK(read(ends[0], start, 5) == 5 && !strcmp(start, "rxe: "));

	CHECK(!fcntl(2, F_SETFL, O_NONBLOCK));
	while (write(2, "x", 1) > 0)
		;
	CHECK(!fcntl(2, F_SETFL, 0));
	earn_two_and_carry_on();
	CHECK(!close(ends[0]));
	earn_two_and_carry_on();
}

CASE(a_full_or_broken_pipe_or_socket_neither_blocks_nor_raises_sigpipe)
{
	await_success(start_child(fill_then_break, NULL));
	await_success(start_child(fill_then_break, "socket"));
}

CASE(a_stopped_terminal_does_not_block)
{
	int master = posix_openpt(O_RDWR | O_NOCTTY);
	CHECK(master >= 0 && !unlockpt(master));
	CHECK(dup2(open(ptsname(master), O_RDWR | O_NOCTTY), 2) == 2 && !tcflow(2, TCOOFF));
	earn_two_and_carry_on();
}

CASE(a_log_at_its_size_limit_raises_no_signal)
{
	CHECK(freopen("limited.log", "w", stderr));
	earn_an_explanation(open_device());
	CHECK(lseek(2, 0, SEEK_CUR) > 0 && lseek(2, LARGE, SEEK_SET) == LARGE);
	CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){ LARGE, LARGE }));
	earn_two_and_carry_on();
}

CASE(a_file_that_merely_gets_descriptor_2_is_not_written_to)
{
	CHECK(!close(2) && open("data", O_RDWR | O_CREAT | O_APPEND, 0600) == 2);
	earn_two_and_carry_on();
	CHECK(lseek(2, 0, SEEK_END) == 0);
}

CASE(a_vfork_childs_redirection_does_not_silence_its_parent)
{
	CHECK(freopen("parent.log", "w", stderr));
	pid_t child = vfork();
	if (!child)
		_exit(dup2(1, 2) != 2);
	await_success(child);
	earn_an_explanation(open_device());
	CHECK(lseek(2, 0, SEEK_CUR) > 0);
}

static void use_everything_without_stdio(void *captures)
{
	CHECK(!captures || !setenv("RXE_PCAP", "low.pcap", 1));
	int report = dup(1), taken = 0;
	CHECK(!close(0) && !close(1) && !close(2));
	struct end a = open_end_with_channel(), b = {};
	connect_ends(&a, &b);
	send_checked(&a, &b, 'x');
	struct rdma_cm_id *listener = start_listening();
	start_connecting(rdma_create_event_channel());
	await_cm_event(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
	for (int descriptor = 0; descriptor < 3; descriptor++)
		taken += fcntl(descriptor, F_GETFD) >= 0;
	CHECK(dup2(report, 1) == 1 && !taken);
}

CASE(none_of_our_descriptors_is_0_1_or_2)
{
	await_success(start_child(use_everything_without_stdio, NULL));
	await_success(start_child(use_everything_without_stdio, "captures"));
}
