/* The program's own faults, and its handlers for them. */
#define _GNU_SOURCE
#include <setjmp.h>

#include "guest.h"

static sigjmp_buf recovery;
static void *volatile faulted_at;

static void recover(int number, siginfo_t *info, void *context)
{
	(void)number, (void)context;
	faulted_at = info->si_addr;
	siglongjmp(recovery, 1);
}

static void install(int flags)
{
	struct sigaction action = { .sa_sigaction = recover, .sa_flags = SA_SIGINFO | flags };
	CHECK(!sigaction(SIGSEGV, &action, NULL));
}

/* Has the engine fault, and returns where. */
static volatile char *engine_fault(void)
{
	struct end end = open_end();
	faulted_at = NULL;
	CHECK(!mprotect(end.buffer, LENGTH, PROT_READ));
	CHECK(write_anew(&end, end.mr, end.buffer, LENGTH) == IBV_WC_REM_ACCESS_ERR && !faulted_at);
	return end.buffer;
}

static void check_each_gets_its_own(void)
{
	volatile char *place = engine_fault();
	if (!sigsetjmp(recovery, 1))
		*place = 1;
	CHECK(faulted_at == place);
}

CASE(a_handler_gets_the_programs_faults_and_not_ours_whenever_it_was_installed)
{
	install(0);
	check_each_gets_its_own();
	CHECK(signal(SIGSEGV, SIG_DFL) == (sighandler_t)(void *)recover);
	engine_fault();
	install(SA_RESETHAND);
	check_each_gets_its_own();
}

static void plain(int number)
{
	(void)number;
}

CASE(the_program_sees_only_its_own_handlers)
{
	int numbers[] = { SIGSEGV, SIGBUS, SIGINT, SIGTERM };
	open_end();
	for (size_t i = 0; i < COUNT(numbers); i++) {
		struct sigaction seen, action = { .sa_handler = plain, .sa_flags = SA_RESTART };
		sigaddset(&action.sa_mask, SIGCHLD);
		CHECK(!sigaction(numbers[i], &action, &seen));
		CHECK(seen.sa_handler == SIG_DFL && !(seen.sa_flags & SA_SIGINFO));
		CHECK(!sigaction(numbers[i], NULL, &seen) && seen.sa_handler == plain);
		CHECK((seen.sa_flags & (SA_SIGINFO | SA_RESTART | SA_ONSTACK)) == SA_RESTART);
		CHECK(sigismember(&seen.sa_mask, SIGCHLD));
		CHECK(signal(numbers[i], SIG_IGN) == plain && signal(numbers[i], SIG_DFL) == SIG_IGN);
	}
}

static void fault_or_send(void *sends)
{
	volatile char *place = engine_fault();
	if (sends)
		kill(getpid(), SIGSEGV);
	else
		*place = 1;
	pause();
}

CASE(without_a_handler_the_programs_own_fault_still_kills_it)
{
	CHECK(WTERMSIG(fate_of(fault_or_send, NULL)) == SIGSEGV);
	CHECK(WTERMSIG(fate_of(fault_or_send, "sends")) == SIGSEGV);
}

CASE(a_vfork_child_that_resets_its_handlers_leaves_the_parents_alone)
{
	install(0);
	open_end();
	pid_t child = vfork();
	if (!child) {
		signal(SIGSEGV, SIG_DFL);
		_exit(0);
	}
	await_success(child);
	check_each_gets_its_own();
}
