/* Opens and closes connections in bulk.
 *
 *   cycles server ADDRESS   serves until killed, and prints the time whenever it becomes idle
 *   cycles client ADDRESS   reads commands, and prints the seconds that each took:
 *     cycle N   connects, writes, reads back and closes, N times
 *     bare N    connects and closes, N times
 *     hold N    opens N connections and keeps them
 */
#include "common.h"

#include <time.h>

struct grant {
	uint64_t address;
	uint32_t rkey;
};

static struct ibv_cq *cq;
static struct ibv_mr *mr;
static uint64_t words[2];

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void prepare(struct rdma_cm_id *id)
{
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
	CHECK(cq || (cq = ibv_create_cq(id->verbs, 16, NULL, NULL, 0)));
	add_qp(id, cq);
	CHECK(mr || (mr = ibv_reg_mr(id->pd, words, sizeof words, access)));
}

static void serve(struct rdma_cm_id *listener)
{
	long open = 0;
	puts("listening");
	for (struct rdma_cm_event *event; rdma_get_cm_event(listener->channel, &event) == 0;) {
		struct rdma_cm_id *id = event->id;
		int type = event->event;
		OK(rdma_ack_cm_event(event));
		if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
			prepare(id);
			struct grant grant = { (uintptr_t)words, mr->rkey };
			struct rdma_conn_param reply = { &grant, sizeof grant, .responder_resources = 1 };
			OK(rdma_accept(id, &reply));
			open++;
		} else if (type == RDMA_CM_EVENT_DISCONNECTED) {
			drop(id);
			if (--open == 0)
				printf("idle at %f\n", now());
		} else if (type != RDMA_CM_EVENT_ESTABLISHED) {
			puts(rdma_event_str(type));
		}
	}
	printf("no more events: %m\n");
}

static void complete(void)
{
	struct ibv_wc wc;
	while (ibv_poll_cq(cq, 1, &wc) == 0)
		;
	CHECK(wc.status == IBV_WC_SUCCESS);
}

static void transfer(struct rdma_cm_id *id, struct grant grant)
{
	words[0]++;
	OK(rdma_post_write(id, NULL, &words[0], 8, mr, 0, grant.address, grant.rkey));
	OK(rdma_post_read(id, NULL, &words[1], 8, mr, 0, grant.address, grant.rkey));
	complete();
	complete();
	CHECK(words[1] == words[0]);
}

static void obey(const char *command, struct rdma_event_channel *channel, struct sockaddr *server)
{
	struct grant grant;
	struct rdma_cm_id *id = route_to(new_id(channel), server);
	prepare(id);
	OK(rdma_connect(id, NULL));
	struct rdma_cm_event *event = next(channel, RDMA_CM_EVENT_ESTABLISHED);
	memcpy(&grant, event->param.conn.private_data, sizeof grant);
	OK(rdma_ack_cm_event(event));
	if (strcmp(command, "hold") == 0)
		return;
	if (strcmp(command, "cycle") == 0)
		transfer(id, grant);
	OK(rdma_disconnect(id));
	expect(channel, RDMA_CM_EVENT_DISCONNECTED);
	drop(id);
}

int main(int argc, char **argv)
{
	CHECK(argc == 3);
	setlinebuf(stdout);
	struct sockaddr *address = address_of(argv[2]);
	if (strcmp(argv[1], "server") == 0) {
		serve(listen_on(address));
		return 0;
	}
	struct rdma_event_channel *channel = rdma_create_event_channel();
	char command[8];
	for (int count, number = 1; scanf("%7s %d", command, &count) == 2; number++) {
		double start = now();
		while (count--)
			obey(command, channel, address);
		printf("command %d took %f\n", number, now() - start);
	}
}
