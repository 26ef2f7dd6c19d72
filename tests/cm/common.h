/* Small steps that the connection manager's test programs share. */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PORT "7471"
#define PATIENCE_MS 60000

#define CHECK(condition) \
	do { \
		if (!(condition)) { \
			fprintf(stderr, "%s:%d: not so: %s (%m)\n", __FILE__, __LINE__, #condition); \
			exit(1); \
		} \
	} while (0)
#define OK(call) CHECK((call) == 0)
#define FAILS(call, error) CHECK((errno = 0, (call) == -1 && errno == (error)))

static inline struct sockaddr *address_of(const char *host)
{
	struct rdma_addrinfo *found;
	OK(rdma_getaddrinfo(host, PORT, NULL, &found));
	return found->ai_dst_addr;
}

static inline int readable(int fd, int milliseconds)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, milliseconds) == 1;
}

/* The next event, which the caller acknowledges. */
static inline struct rdma_cm_event *next(struct rdma_event_channel *channel, int type)
{
	struct rdma_cm_event *event;
	CHECK(readable(channel->fd, PATIENCE_MS));
	OK(rdma_get_cm_event(channel, &event));
	if ((int)event->event != type) {
		fprintf(stderr, "%s (status %d) in place of %s\n", rdma_event_str(event->event),
			event->status, rdma_event_str(type));
		exit(1);
	}
	return event;
}

/* Waits for an event, and returns its id. */
static inline struct rdma_cm_id *expect(struct rdma_event_channel *channel, int type)
{
	struct rdma_cm_event *event = next(channel, type);
	struct rdma_cm_id *id = event->id;
	OK(rdma_ack_cm_event(event));
	return id;
}

static inline struct rdma_cm_id *new_id(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id;
	CHECK(channel || (channel = rdma_create_event_channel()));
	OK(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	return id;
}

static inline struct rdma_cm_id *listen_on(struct sockaddr *address)
{
	struct rdma_cm_id *id = new_id(NULL);
	OK(rdma_bind_addr(id, address));
	OK(rdma_listen(id, 0));
	return id;
}

static inline struct rdma_cm_id *route_to(struct rdma_cm_id *id, struct sockaddr *address)
{
	OK(rdma_resolve_addr(id, NULL, address, 1000));
	expect(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	OK(rdma_resolve_route(id, 1000));
	expect(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	return id;
}

/* With no CQ given, the library makes them. */
static inline void add_qp(struct rdma_cm_id *id, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .cap = { 4, 4, 1, 1, 64 }, .qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
	};
	OK(rdma_create_qp(id, NULL, &attr));
}

static inline void drop(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	OK(rdma_destroy_id(id));
}
