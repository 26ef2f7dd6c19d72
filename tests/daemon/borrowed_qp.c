/* Offers another process's queue pair in a connection request and in a reply, and then its own. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#define CHECK(condition) \
	((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

static struct rdma_cm_id *await(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	CHECK(!rdma_get_cm_event(channel, &event) && event->event == type);
	struct rdma_cm_id *id = event->id;
	CHECK(!rdma_ack_cm_event(event));
	return id;
}

static uint32_t own_qp(struct rdma_cm_id *id)
{
	struct ibv_cq *cq = ibv_create_cq(id->verbs, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr attr = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC };
	struct ibv_qp *qp = ibv_create_qp(ibv_alloc_pd(id->verbs), &attr);
	CHECK(qp);
	return qp->qp_num;
}

int main(int argc, char **argv)
{
	CHECK(argc == 2);
	struct rdma_conn_param theirs = { .qp_num = atoi(argv[1]) };
	struct sockaddr_in address = { AF_INET, htons(7471), { htonl(INADDR_LOOPBACK) }, { 0 } };
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *listener, *client;
	CHECK(channel && !rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
	CHECK(!rdma_bind_addr(listener, (struct sockaddr *)&address) && !rdma_listen(listener, 1));
	CHECK(!rdma_create_id(channel, &client, NULL, RDMA_PS_TCP));
	CHECK(!rdma_resolve_addr(client, NULL, (struct sockaddr *)&address, 2000));
	CHECK(!rdma_resolve_route(await(channel, RDMA_CM_EVENT_ADDR_RESOLVED), 2000));
	await(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);

	CHECK(rdma_connect(client, &theirs) && errno == EINVAL);
	CHECK(!rdma_connect(client, &(struct rdma_conn_param){ .qp_num = own_qp(client) }));
	struct rdma_cm_id *server = await(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	CHECK(rdma_accept(server, &theirs) && errno == EINVAL);
}
