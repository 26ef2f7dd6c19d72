/* What stands between a client and its server.
 * Usage: obstacles resolve ADDRESS TIMEOUT_MS | burst COUNT BACKLOG */
#include "common.h"

#include <time.h>

static double seconds(void)
{
	struct timespec now;
	OK(clock_gettime(CLOCK_MONOTONIC, &now));
	return now.tv_sec + now.tv_nsec / 1e9;
}

/* Prints the event, its status, and the seconds that it took. */
static void resolve(const char *address, int timeout_ms)
{
	struct rdma_cm_id *id = new_id(NULL);
	struct rdma_cm_event *event;
	double start = seconds();
	OK(rdma_resolve_addr(id, NULL, address_of(address), timeout_ms));
	OK(rdma_get_cm_event(id->channel, &event));
	printf("%s %d %f\n", rdma_event_str(event->event), event->status, seconds() - start);
}

/* Asks for all the connections before it accepts any, and prints the seconds that they took. */
static void burst(int count, int backlog)
{
	struct sockaddr *home = address_of("127.0.0.1");
	struct rdma_event_channel *clients = rdma_create_event_channel();
	struct rdma_cm_id *listener = new_id(NULL);
	OK(rdma_bind_addr(listener, home));
	OK(rdma_listen(listener, backlog));
	double start = seconds();
	for (int i = 0; i < count; i++)
		OK(rdma_connect(route_to(new_id(clients), home), &(struct rdma_conn_param){ .qp_num = 2 + i }));
	for (int i = 0; i < count; i++) {
		struct rdma_cm_id *id = expect(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
		OK(rdma_accept(id, &(struct rdma_conn_param){ .qp_num = 2 + count + i }));
	}
	for (int i = 0; i < count; i++)
		expect(clients, RDMA_CM_EVENT_CONNECT_RESPONSE);
	printf("%f\n", seconds() - start);
}

int main(int argc, char **argv)
{
	CHECK(argc == 4);
	if (strcmp(argv[1], "resolve") == 0)
		resolve(argv[2], atoi(argv[3]));
	else
		burst(atoi(argv[2]), atoi(argv[3]));
}
