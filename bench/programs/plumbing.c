#include "plumbing.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BACKLOG = 128, TIMEOUT_MS = 10000, MOST_RETRIES = 7 };

double seconds_on(clockid_t clock)
{
	struct timespec time;
	CHECK(!clock_gettime(clock, &time));
	return time.tv_sec + time.tv_nsec / 1e9;
}

double now(void) { return seconds_on(CLOCK_MONOTONIC); }

struct sockaddr_in parse_address(const char *ipv4, const char *port)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(atoi(port)) };
	if (inet_pton(AF_INET, ipv4, &address.sin_addr) != 1 || !address.sin_port)
		errx(2, "not an IPv4 address and a port: %s %s", ipv4, port);
	return address;
}

static int without_delay(int fd)
{
	CHECK(!setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)));
	return fd;
}

int tcp_listen(struct sockaddr_in address)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(fd >= 0);
	CHECK(!bind(fd, (struct sockaddr *)&address, sizeof address));
	CHECK(!listen(fd, BACKLOG));
	fputs("ready\n", stderr);
	return fd;
}

int tcp_accept(int listener)
{
	int fd = accept(listener, NULL, NULL);
	CHECK(fd >= 0);
	return without_delay(fd);
}

int tcp_connect(struct sockaddr_in address)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(fd >= 0);
	CHECK(!connect(fd, (struct sockaddr *)&address, sizeof address));
	return without_delay(fd);
}

static struct rdma_event_channel *cm_channel(void)
{
	static struct rdma_event_channel *channel;
	if (!channel)
		CHECK(channel = rdma_create_event_channel());
	return channel;
}

static struct rdma_conn_param parameters(void)
{
	return (struct rdma_conn_param){
		.responder_resources = 1,
		.initiator_depth = 1,
		.retry_count = MOST_RETRIES,
		.rnr_retry_count = MOST_RETRIES,
	};
}

static void destroy(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	CHECK(!rdma_destroy_id(id));
}

static void cm_accept(struct rdma_cm_id *id, const struct ibv_mr *granted)
{
	struct grant grant = { 0 };
	if (granted)
		grant = (struct grant){ (uintptr_t)granted->addr, granted->rkey };
	struct rdma_conn_param reply = parameters();
	reply.private_data = &grant;
	reply.private_data_len = sizeof grant;
	CHECK(!rdma_accept(id, &reply));
}

void cm_serve(struct sockaddr_in address, int count, struct ibv_mr *(*prepare)(struct rdma_cm_id *))
{
	struct rdma_cm_id *listener;
	CHECK(!rdma_create_id(cm_channel(), &listener, NULL, RDMA_PS_TCP));
	CHECK(!rdma_bind_addr(listener, (struct sockaddr *)&address));
	CHECK(!rdma_listen(listener, BACKLOG));
	fputs("ready\n", stderr);
	for (int established = 0; established != count;) {
		struct rdma_cm_event *event;
		CHECK(!rdma_get_cm_event(cm_channel(), &event));
		struct rdma_cm_event copy = *event;
		CHECK(!rdma_ack_cm_event(event));
		if (copy.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
			cm_accept(copy.id, prepare(copy.id));
		} else if (copy.event == RDMA_CM_EVENT_ESTABLISHED) {
			established++;
		} else if (copy.event == RDMA_CM_EVENT_DISCONNECTED) {
			rdma_disconnect(copy.id);
			destroy(copy.id);
		}
	}
}

/* Only the establishment of a connection brings a grant. */
static struct grant await(enum rdma_cm_event_type expected)
{
	struct rdma_cm_event *event;
	struct grant grant = { 0 };
	CHECK(!rdma_get_cm_event(cm_channel(), &event));
	if (event->event != expected)
		errx(1, "got %s, status %d", rdma_event_str(event->event), event->status);
	if (expected == RDMA_CM_EVENT_ESTABLISHED)
		memcpy(&grant, event->param.conn.private_data, sizeof grant);
	CHECK(!rdma_ack_cm_event(event));
	return grant;
}

struct rdma_cm_id *cm_resolve(struct sockaddr_in address)
{
	struct rdma_cm_id *id;
	CHECK(!rdma_create_id(cm_channel(), &id, NULL, RDMA_PS_TCP));
	CHECK(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, TIMEOUT_MS));
	await(RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(!rdma_resolve_route(id, TIMEOUT_MS));
	await(RDMA_CM_EVENT_ROUTE_RESOLVED);
	return id;
}

struct grant cm_connect(struct rdma_cm_id *id)
{
	struct rdma_conn_param request = parameters();
	CHECK(!rdma_connect(id, &request));
	return await(RDMA_CM_EVENT_ESTABLISHED);
}

void cm_disconnect(struct rdma_cm_id *id)
{
	CHECK(!rdma_disconnect(id));
	await(RDMA_CM_EVENT_DISCONNECTED);
	destroy(id);
}

static struct ibv_pd *domain(struct rdma_cm_id *id)
{
	static struct ibv_pd *pd;
	if (!pd)
		CHECK(pd = ibv_alloc_pd(id->verbs));
	return pd;
}

void create_qp(struct rdma_cm_id *id, struct ibv_cq *cq, int sends, int receives)
{
	struct ibv_qp_init_attr attributes = {
		.qp_type = IBV_QPT_RC,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = sends, .max_recv_wr = receives, .max_send_sge = 1, .max_recv_sge = 1 },
	};
	CHECK(!rdma_create_qp(id, domain(id), &attributes));
}

struct ibv_mr *register_memory(struct rdma_cm_id *id, void *memory, size_t length)
{
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
	struct ibv_mr *mr = ibv_reg_mr(domain(id), memory, length, access);
	CHECK(mr);
	return mr;
}

void post_rdma(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint64_t wr_id, struct ibv_mr *mr,
	       struct grant grant)
{
	struct ibv_sge buffer = { (uintptr_t)mr->addr, mr->length, mr->lkey };
	struct ibv_send_wr *refused, request = {
		.wr_id = wr_id,
		.sg_list = &buffer,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { grant.address, grant.key },
	};
	CHECK(!ibv_post_send(qp, &request, &refused));
}

int poll_successes(struct ibv_cq *cq, int most, struct ibv_wc *completions)
{
	int polled = ibv_poll_cq(cq, most, completions);
	CHECK(polled >= 0);
	for (int i = 0; i < polled; i++)
		if (completions[i].status != IBV_WC_SUCCESS)
			errx(1, "completion: %s", ibv_wc_status_str(completions[i].status));
	return polled;
}
