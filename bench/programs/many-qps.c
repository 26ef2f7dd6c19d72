/*
 * Loads with many connections, which perftest cannot drive. Clients print JSON.
 *
 *   many-qps serve   ADDRESS PORT              accept any number of connections
 *   many-qps write   ADDRESS PORT QPS SECONDS  WRITE on all, starting at a line on standard input
 *   many-qps idle    ADDRESS PORT QPS SECONDS  measure what idle connections cost
 *   many-qps connect ADDRESS PORT QPS          connect one by one, then disconnect one by one
 */
#include <arpa/inet.h>
#include <err.h>
#include <rdma/rdma_cma.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

/* The message size and the depth are perftest's. */
enum { MESSAGE = 65536, DEPTH = 128, CQ_SIZE = 16384, TIMEOUT_MS = 10000 };

/* Where a client may write. */
struct grant {
	uint64_t address, key;
};

static struct sockaddr_in server = { .sin_family = AF_INET };
static struct rdma_event_channel *channel;
static struct ibv_cq *cq;
static struct ibv_mr *mr;
static struct grant grant;

static double seconds_on(clockid_t clock)
{
	struct timespec time;
	CHECK(!clock_gettime(clock, &time));
	return time.tv_sec + time.tv_nsec / 1e9;
}

static double now(void) { return seconds_on(CLOCK_MONOTONIC); }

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
		struct ibv_pd *pd = ibv_alloc_pd(id->verbs);
		void *buffer = aligned_alloc(MESSAGE, MESSAGE);
		CHECK(pd && buffer);
		memset(buffer, 0x5a, MESSAGE);
		CHECK(cq = ibv_create_cq(id->verbs, CQ_SIZE, NULL, NULL, 0));
		CHECK(mr = ibv_reg_mr(pd, buffer, MESSAGE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
	}
	struct ibv_qp_init_attr attributes = {
		.qp_type = IBV_QPT_RC,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = depth, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
	};
	CHECK(!rdma_create_qp(id, mr->pd, &attributes));
}

static void destroy(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	CHECK(!rdma_destroy_id(id));
}

static void serve(void)
{
	struct rdma_cm_id *listener;
	CHECK(!rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
	CHECK(!rdma_bind_addr(listener, (struct sockaddr *)&server));
	CHECK(!rdma_listen(listener, 128));
	fputs("ready\n", stderr);
	for (;;) {
		struct rdma_cm_event *event;
		CHECK(!rdma_get_cm_event(channel, &event));
		struct rdma_cm_event copy = *event;
		CHECK(!rdma_ack_cm_event(event));
		if (copy.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
			add_qp(copy.id, 1);
			grant = (struct grant){ (uintptr_t)mr->addr, mr->rkey };
			struct rdma_conn_param reply = { .private_data = &grant, .private_data_len = sizeof grant };
			CHECK(!rdma_accept(copy.id, &reply));
		} else if (copy.event == RDMA_CM_EVENT_DISCONNECTED) {
			rdma_disconnect(copy.id);
			destroy(copy.id);
		}
	}
}

static void await(enum rdma_cm_event_type expected)
{
	struct rdma_cm_event *event;
	CHECK(!rdma_get_cm_event(channel, &event));
	if (event->event != expected)
		errx(1, "got %s, status %d", rdma_event_str(event->event), event->status);
	if (expected == RDMA_CM_EVENT_ESTABLISHED)
		memcpy(&grant, event->param.conn.private_data, sizeof grant);
	CHECK(!rdma_ack_cm_event(event));
}

static struct rdma_cm_id **connect_all(int count, int depth)
{
	struct rdma_cm_id **ids = calloc(count, sizeof *ids);
	CHECK(ids);
	for (int i = 0; i < count; i++) {
		CHECK(!rdma_create_id(channel, &ids[i], NULL, RDMA_PS_TCP));
		CHECK(!rdma_resolve_addr(ids[i], NULL, (struct sockaddr *)&server, TIMEOUT_MS));
		await(RDMA_CM_EVENT_ADDR_RESOLVED);
		CHECK(!rdma_resolve_route(ids[i], TIMEOUT_MS));
		await(RDMA_CM_EVENT_ROUTE_RESOLVED);
		add_qp(ids[i], depth);
		CHECK(!rdma_connect(ids[i], &(struct rdma_conn_param){ .retry_count = 7 }));
		await(RDMA_CM_EVENT_ESTABLISHED);
	}
	return ids;
}

static void disconnect_all(struct rdma_cm_id **ids, int count)
{
	for (int i = 0; i < count; i++) {
		CHECK(!rdma_disconnect(ids[i]));
		await(RDMA_CM_EVENT_DISCONNECTED);
		destroy(ids[i]);
	}
	free(ids);
}

static void post_write(struct rdma_cm_id **ids, int index)
{
	struct ibv_sge buffer = { (uintptr_t)mr->addr, MESSAGE, mr->lkey };
	struct ibv_send_wr *refused, request = {
		.wr_id = index,
		.sg_list = &buffer,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { grant.address, grant.key },
	};
	CHECK(!ibv_post_send(ids[index]->qp, &request, &refused));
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
		int polled = ibv_poll_cq(cq, 16, completions), running = now() < end;
		CHECK(polled >= 0);
		/* Several senders may share one core. */
		if (!polled)
			sched_yield();
		for (struct ibv_wc *done = completions; done < completions + polled; done++) {
			if (done->status != IBV_WC_SUCCESS)
				errx(1, "WRITE: %s", ibv_wc_status_str(done->status));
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
	if (argc < 4 || inet_pton(AF_INET, argv[2], &server.sin_addr) != 1)
		errx(2, "usage: many-qps serve|write|idle|connect ADDRESS PORT [QPS [SECONDS]]");
	server.sin_port = htons(atoi(argv[3]));
	int count = argc > 4 ? atoi(argv[4]) : 1;
	double seconds = argc > 5 ? atof(argv[5]) : 1;
	if (count < 1 || seconds <= 0)
		errx(2, "QPS and SECONDS must be positive");
	CHECK(channel = rdma_create_event_channel());
	if (!strcmp(argv[1], "serve"))
		serve();
	else if (!strcmp(argv[1], "write"))
		measure_writes(count, seconds);
	else if (!strcmp(argv[1], "idle"))
		measure_idle(count, seconds);
	else if (!strcmp(argv[1], "connect"))
		measure_connections(count);
	else
		errx(2, "unknown command %s", argv[1]);
}
