/* Many processes WRITE to one server at once, and none may fail. The argument is SENDERS,SECONDS. */
#include "scenario.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MESSAGE = 65536, DEPTH = 8 };

static int senders, seconds;

/* 67 ms and seven retries are what most programs ask for. */
static struct tuning common_tuning(void)
{
	struct tuning tuning = usual_tuning(IBV_QPT_RC);
	tuning.timeout = 14;
	tuning.retries = 7;
	tuning.has_channel = true;
	tuning.buffer_size = senders * MESSAGE;
	return tuning;
}

/* So many pollers would leave the server no processor. The queue must be armed, and stays so. */
static enum ibv_wc_status sleep_until_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	void *context;
	int count;
	while (!(count = ibv_poll_cq(cq, 1, &wc))) {
		CHECK(!ibv_get_cq_event(cq->channel, &cq, &context));
		ibv_ack_cq_events(cq, 1);
		CHECK(!ibv_req_notify_cq(cq, 0));
	}
	CHECK_EQUAL(count, 1);
	return wc.status;
}

/* Closes `connected` when it is, and begins when `start` ends. */
static _Noreturn void send_to_slot(int slot, int connected, int start)
{
	struct endpoint end = connect_endpoint(common_tuning());
	struct request request = { .opcode = IBV_WR_RDMA_WRITE, .offset = slot * MESSAGE,
				   .length = MESSAGE };
	step("the WRITEs of sender %d", slot);
	fill(end.buffer + request.offset, MESSAGE, slot);
	close(connected);
	CHECK(!read(start, &(char){ 0 }, 1));

	CHECK(!ibv_req_notify_cq(end.cq, 0));
	int64_t deadline = now_ms() + 1000 * seconds;
	for (int i = 0; i < DEPTH; i++)
		post(&end, request);
	for (int outstanding = DEPTH; outstanding;) {
		CHECK_EQUAL(sleep_until_completion(end.cq), IBV_WC_SUCCESS);
		if (now_ms() < deadline)
			post(&end, request);
		else
			outstanding--;
	}
	exit(0);
}

/* The children use the side channel one after the other. */
static void run_senders(void)
{
	int start[2], connected[2], status, failed = 0;
	CHECK(!pipe(start));
	for (int slot = 0; slot < senders; slot++) {
		CHECK(!pipe(connected));
		pid_t child = fork();
		CHECK(child >= 0);
		if (!child) {
			close(start[1]);
			send_to_slot(slot, connected[1], start[0]);
		}
		close(connected[1]);
		CHECK(!read(connected[0], &(char){ 0 }, 1));
		close(connected[0]);
	}
	close(start[1]);
	step("the senders");
	while (wait(&status) > 0)
		failed += status != 0;
	CHECK_EQUAL(failed, 0);
	barrier();
}

static void serve(void)
{
	struct endpoint end = connect_endpoint(common_tuning());
	for (int slot = 1; slot < senders; slot++)
		connect_sibling(&end, common_tuning(), NULL);
	barrier();
	for (int slot = 0; slot < senders; slot++) {
		step("the bytes of sender %d", slot);
		verify(end.buffer + slot * MESSAGE, MESSAGE, slot);
	}
}

void incast(void)
{
	CHECK(sscanf(settings.argument, "%d,%d", &senders, &seconds) == 2);
	if (settings.client)
		run_senders();
	else
		serve();
}
