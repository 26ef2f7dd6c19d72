/*
 * Unreliable messages between two hosts. Both ends sleep on a completion channel.
 *
 *   traffic receive uc|ud LENGTH COUNT OWN_ADDRESS PEER_ADDRESS
 *   traffic send    uc|ud LENGTH COUNT OWN_ADDRESS PEER_ADDRESS QPN [PEER_ADDRESS QPN]...
 *
 * The receiver prints its queue pair's number, and ends once COUNT messages have come. The sender
 * sends COUNT to each peer, to one after the other in turn. With NO_DESCRIPTORS set it first uses up
 * its descriptors; with LINGER it stays until it is ended.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdbool.h>
#include <sys/resource.h>

#include "../verbs/cases.h"

enum { QKEY = 0x1234, GRH = 40, DEPTH = 64 };

static struct ibv_context *context;
static struct ibv_comp_channel *channel;
static struct ibv_cq *cq;

static union ibv_gid gid_of(const char *address)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, 0xff } };
	CHECK(inet_pton(AF_INET, address, &gid.raw[12]) || inet_pton(AF_INET6, address, &gid));
	return gid;
}

static struct ibv_ah_attr way(const char *from, const char *to)
{
	struct ibv_ah_attr way = { .grh = { .dgid = gid_of(to), .hop_limit = 64 }, .is_global = 1, .port_num = 1 };
	for (union ibv_gid wanted = gid_of(from), gid;; way.grh.sgid_index++) {
		CHECK(!ibv_query_gid(context, 1, way.grh.sgid_index, &gid));
		if (!memcmp(&gid, &wanted, sizeof gid))
			return way;
	}
}

static void make_ready(struct ibv_qp *qp, struct ibv_ah_attr peer, uint32_t qpn)
{
	bool ud = qp->qp_type == IBV_QPT_UD;
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY,
				    .path_mtu = IBV_MTU_1024, .dest_qp_num = qpn, .ah_attr = peer };
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
						(ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)));
	attr.qp_state = IBV_QPS_RTR;
	int connected = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | (ud ? 0 : connected)));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
}

static void await_completion(void)
{
	struct ibv_wc wc;
	for (bool armed = false; !ibv_poll_cq(cq, 1, &wc); armed = !armed) {
		if (armed) {
			CHECK(!ibv_get_cq_event(channel, &cq, &(void *){ NULL }));
			ibv_ack_cq_events(cq, 1);
		} else {
			CHECK(!ibv_req_notify_cq(cq, 0));
		}
	}
	CHECK(wc.status == IBV_WC_SUCCESS);
}

static void receive_all(struct ibv_qp *qp, struct ibv_sge buffer, int count)
{
	buffer.length += GRH;
	for (int i = 0; i < count; i++) {
		struct ibv_recv_wr *bad, receive = { .sg_list = &buffer, .num_sge = 1 };
		CHECK(!ibv_post_recv(qp, &receive, &bad));
	}
	printf("qpn %u\n", qp->qp_num);
	for (int i = 0; i < count; i++)
		await_completion();
}

static void send_all(struct ibv_qp *qp, struct ibv_sge buffer, int count, char *own, char **peers, int n)
{
	struct ibv_send_wr *bad, *sends = calloc(n, sizeof *sends), chain[DEPTH];
	for (int i = 0; i < n; i++) {
		struct ibv_ah_attr address = way(own, peers[2 * i]);
		sends[i] = (struct ibv_send_wr){ .sg_list = &buffer, .num_sge = 1, .opcode = IBV_WR_SEND };
		sends[i].wr.ud.remote_qpn = atoi(peers[2 * i + 1]);
		sends[i].wr.ud.remote_qkey = QKEY;
		CHECK(sends[i].wr.ud.ah = ibv_create_ah(qp->pd, &address));
	}
	if (getenv("NO_DESCRIPTORS")) {
		CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 256, 256 }));
		while (open("/dev/null", O_RDONLY) >= 0)
			;
	}
	for (int sent = 0, posted; sent < count * n; sent += posted) {
		for (posted = 0; posted < DEPTH && sent + posted < count * n; posted++) {
			chain[posted] = sends[(sent + posted) % n];
			chain[posted].next = &chain[posted + 1];
		}
		chain[posted - 1].next = NULL;
		CHECK(!ibv_post_send(qp, chain, &bad));
		for (int i = 0; i < posted; i++)
			await_completion();
	}
	puts("sent");
}

int main(int argc, char **argv)
{
	CHECK(argc >= 7);
	setlinebuf(stdout);
	int length = atoi(argv[3]), count = atoi(argv[4]);
	bool sends = !strcmp(argv[1], "send");
	struct ibv_device **devices = ibv_get_device_list(NULL);
	CHECK(devices && *devices && (context = ibv_open_device(*devices)));
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_mr *mr = ibv_reg_mr(pd, calloc(1, GRH + length), GRH + length, IBV_ACCESS_LOCAL_WRITE);
	CHECK(mr && (channel = ibv_create_comp_channel(context)));
	CHECK(cq = ibv_create_cq(context, DEPTH + count, NULL, channel, 0));
	struct ibv_qp_init_attr shape = { .send_cq = cq, .recv_cq = cq, .cap = { DEPTH, sends ? 1 : count, 1, 1, 0 },
					  .qp_type = strcmp(argv[2], "uc") ? IBV_QPT_UD : IBV_QPT_UC, .sq_sig_all = 1 };
	struct ibv_qp *qp = ibv_create_qp(pd, &shape);
	CHECK(qp);
	make_ready(qp, way(argv[5], argv[6]), sends ? atoi(argv[7]) : 2);

	struct ibv_sge buffer = { (uintptr_t)mr->addr, length, mr->lkey };
	if (sends)
		send_all(qp, buffer, count, argv[5], argv + 6, (argc - 6) / 2);
	else
		receive_all(qp, buffer, count);
	if (getenv("LINGER"))
		pause();
}
