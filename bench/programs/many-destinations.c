/*
 * What a packet costs its sender, with one connection to each of many addresses. Prints JSON.
 *
 *   many-destinations PORT SECONDS ADDRESS...   each served by `many-qps serve`
 */
#include "plumbing.h"

#include <stdio.h>
#include <stdlib.h>

/* A round has as many WRITEs however many destinations there are, so that only those differ. */
enum { MESSAGE = 64, ROUND = 100 };

static struct destination {
	struct rdma_cm_id *id;
	struct grant grant;
} *destinations;
static int count;
static struct ibv_comp_channel *channel;
static struct ibv_cq *cq;
static struct ibv_mr *mr;

static struct destination connect_to(struct sockaddr_in address)
{
	static char message[MESSAGE];
	struct rdma_cm_id *id = cm_resolve(address);
	if (!mr) {
		CHECK(channel = ibv_create_comp_channel(id->verbs));
		CHECK(cq = ibv_create_cq(id->verbs, ROUND, NULL, channel, 0));
		CHECK(!ibv_req_notify_cq(cq, 0));
		mr = register_memory(id, message, MESSAGE);
	}
	create_qp(id, cq, 1, 1);
	return (struct destination){ id, cm_connect(id) };
}

/* Sleeps when it must wait, or a slow receiver would be charged to the sender. */
static void await_completions(int outstanding)
{
	struct ibv_wc completions[ROUND];
	while ((outstanding -= poll_successes(cq, ROUND, completions))) {
		void *context;
		CHECK(!ibv_get_cq_event(channel, &cq, &context));
		ibv_ack_cq_events(cq, 1);
		CHECK(!ibv_req_notify_cq(cq, 0));
	}
}

/* Writes to the destinations in turn, at least once to each, and returns the number of WRITEs. */
static long write_for(double seconds)
{
	long written = 0;
	for (double end = now() + seconds; written < count || now() < end;) {
		for (int i = 0; i < ROUND; i++) {
			struct destination *next = &destinations[written++ % count];
			post_rdma(next->id->qp, IBV_WR_RDMA_WRITE, 0, mr, next->grant);
		}
		await_completions(ROUND);
	}
	return written;
}

int main(int argc, char **argv)
{
	count = argc - 3;
	if (count < ROUND)
		errx(2, "usage: many-destinations PORT SECONDS ADDRESS... (at least %d)", ROUND);
	CHECK(destinations = calloc(count, sizeof *destinations));
	for (int i = 0; i < count; i++)
		destinations[i] = connect_to(parse_address(argv[3 + i], argv[1]));
	write_for(0);

	double cpu = seconds_on(CLOCK_PROCESS_CPUTIME_ID), start = now();
	long written = write_for(atof(argv[2]));
	cpu = seconds_on(CLOCK_PROCESS_CPUTIME_ID) - cpu;
	printf("{\"cpu_each\": %f, \"per_second\": %f}\n", cpu * 1e6 / written,
	       written / (now() - start));
	for (int i = 0; i < count; i++)
		cm_disconnect(destinations[i].id);
}
