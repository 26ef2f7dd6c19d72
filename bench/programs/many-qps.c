/*
 * Loads with many connections, which perftest cannot drive. Clients print JSON.
 *
 *   many-qps serve   ADDRESS PORT              accept any number of connections
 *   many-qps write   ADDRESS PORT QPS SECONDS  WRITE on all, starting at a line on standard input
 *   many-qps idle    ADDRESS PORT QPS SECONDS  measure what idle connections cost
 *   many-qps connect ADDRESS PORT QPS          connect one by one, then disconnect one by one
 */
#include "plumbing.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The message size and the depth are perftest's. */
enum { MESSAGE = 65536, DEPTH = 128, CQ_SIZE = 16384 };

static struct sockaddr_in server;
static struct ibv_cq *cq;
static struct ibv_mr *mr;
static struct grant grant;

static double resident_kib(void)
{
	FILE *file = fopen("/proc/self/statm", "r");
	long pages;
	CHECK(file && fscanf(file, "%*d %ld", &pages) == 1);
	fclose(file);
	return pages * (sysconf(_SC_PAGESIZE) / 1024.0);
}

/* Every QP shares one CQ and one buffer. */
static void add_qp(struct rdma_cm_id *id, int depth)
{
	if (!mr) {
		void *buffer = aligned_alloc(MESSAGE, MESSAGE);
		CHECK(buffer);
		memset(buffer, 0x5a, MESSAGE);
		CHECK(cq = ibv_create_cq(id->verbs, CQ_SIZE, NULL, NULL, 0));
		mr = register_memory(id, buffer, MESSAGE);
	}
	create_qp(id, cq, depth, 1);
}

static struct ibv_mr *prepare_to_accept(struct rdma_cm_id *id)
{
	add_qp(id, 1);
	return mr;
}

static struct rdma_cm_id **connect_all(int count, int depth)
{
	struct rdma_cm_id **ids = calloc(count, sizeof *ids);
	CHECK(ids);
	for (int i = 0; i < count; i++) {
		ids[i] = cm_resolve(server);
		add_qp(ids[i], depth);
		grant = cm_connect(ids[i]);
	}
	return ids;
}

static void disconnect_all(struct rdma_cm_id **ids, int count)
{
	for (int i = 0; i < count; i++)
		cm_disconnect(ids[i]);
	free(ids);
}

static void post_write(struct rdma_cm_id **ids, int index)
{
	post_rdma(ids[index]->qp, IBV_WR_RDMA_WRITE, index, mr, grant);
}

/* Two requests keep a QP busy while one of them is being replaced. */
static int depth_for(int qps) { return DEPTH / qps > 2 ? DEPTH / qps : 2; }

/*
 * Keeps every QP full for a time, and returns the gigabits per second of what completed in it.
 * `slowest` gets the completions of the least served QP over the mean.
 */
static double stream(struct rdma_cm_id **ids, int count, double seconds, double *slowest)
{
	long *completed = calloc(count, sizeof *completed), total = 0;
	int outstanding = count * depth_for(count);
	CHECK(completed && outstanding <= CQ_SIZE);
	double end = now() + seconds;
	for (int i = 0; i < outstanding; i++)
		post_write(ids, i % count);
	while (outstanding) {
		struct ibv_wc completions[16];
		int polled = poll_successes(cq, 16, completions), running = now() < end;
		/* Several senders may share one core. */
		if (!polled)
			sched_yield();
		for (struct ibv_wc *done = completions; done < completions + polled; done++) {
			if (running) {
				completed[done->wr_id]++, total++;
				post_write(ids, done->wr_id);
			} else {
				outstanding--;
			}
		}
	}
	long least = total;
	for (int i = 0; i < count; i++)
		least = completed[i] < least ? completed[i] : least;
	free(completed);
	*slowest = total ? (double)least * count / total : 0;
	return total * (MESSAGE * 8 / 1e9) / seconds;
}

static void measure_writes(int count, double seconds)
{
	struct rdma_cm_id **ids = connect_all(count, depth_for(count));
	fputs("ready\n", stderr);
	getchar();
	double slowest, gbps = stream(ids, count, seconds, &slowest);
	printf("{\"gbps\": %f, \"slowest\": %f}\n", gbps, slowest);
	disconnect_all(ids, count);
}

static void measure_idle(int count, double seconds)
{
	struct rdma_cm_id **active = connect_all(1, DEPTH);
	double slowest, alone = stream(active, 1, seconds, &slowest), memory = resident_kib();
	struct rdma_cm_id **idle = connect_all(count, 1);
	memory = resident_kib() - memory;

	double cpu = seconds_on(CLOCK_PROCESS_CPUTIME_ID), start = now();
	usleep(seconds * 1e6);
	cpu = (seconds_on(CLOCK_PROCESS_CPUTIME_ID) - cpu) / (now() - start);

	double among = stream(active, 1, seconds, &slowest);
	printf("{\"kib_each\": %f, \"cpu_percent\": %f, \"gbps_alone\": %f, \"gbps\": %f}\n",
	       memory / count, cpu * 100, alone, among);
	disconnect_all(idle, count);
	disconnect_all(active, 1);
}

static void measure_connections(int count)
{
	/* The first connection also opens the device. */
	disconnect_all(connect_all(1, 1), 1);
	double start = now();
	disconnect_all(connect_all(count, 1), count);
	printf("{\"per_second\": %f}\n", count / (now() - start));
}

int main(int argc, char **argv)
{
	if (argc < 4)
		errx(2, "usage: many-qps serve|write|idle|connect ADDRESS PORT [QPS [SECONDS]]");
	server = parse_address(argv[2], argv[3]);
	int count = argc > 4 ? atoi(argv[4]) : 1;
	double seconds = argc > 5 ? atof(argv[5]) : 1;
	if (count < 1 || seconds <= 0)
		errx(2, "QPS and SECONDS must be positive");
	if (!strcmp(argv[1], "serve"))
		cm_serve(server, FOREVER, prepare_to_accept);
	else if (!strcmp(argv[1], "write"))
		measure_writes(count, seconds);
	else if (!strcmp(argv[1], "idle"))
		measure_idle(count, seconds);
	else if (!strcmp(argv[1], "connect"))
		measure_connections(count);
	else
		errx(2, "unknown command %s", argv[1]);
}
