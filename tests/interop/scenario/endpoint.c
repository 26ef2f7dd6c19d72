/* One QP connected to the other end's, with a registered buffer. */
#include "scenario.h"

#include <arpa/inet.h>
#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const unsigned ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
				   IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

struct tuning usual_tuning(enum ibv_qp_type type)
{
	/* About a second for each try: an emulated peer on a busy machine can be that slow. */
	return (struct tuning){ .type = type, .first_psn = 0x123456, .timeout = 18, .retries = 6,
				.rnr_retries = 7, .rnr_timer = 12, .read_depth = 16,
				.access = ALL_ACCESS, .buffer_size = BUFFER_SIZE };
}

/* Opens the device that has the local address as a RoCEv2 GID. */
struct endpoint open_device(void)
{
	union ibv_gid wanted = gid_of(&settings.local);
	struct ibv_device **devices = ibv_get_device_list(NULL);
	CHECK(devices);
	for (struct ibv_device **device = devices; *device; device++) {
		struct ibv_gid_entry table[256];
		struct ibv_context *context = ibv_open_device(*device);
		CHECK(context);
		ssize_t count = ibv_query_gid_table(context, table, COUNT(table), 0);
		/* Backwards, because index 0 may repeat a later entry. */
		for (ssize_t i = count - 1; i >= 0; i--) {
			if (table[i].gid_type != IBV_GID_TYPE_ROCE_V2 ||
			    memcmp(&table[i].gid, &wanted, sizeof wanted))
				continue;
			ibv_free_device_list(devices);
			return (struct endpoint){ .context = context, .port = table[i].port_num,
						  .gid_index = table[i].gid_index };
		}
		ibv_close_device(context);
	}
	fail(__FILE__, __LINE__, "no device has the local address as a RoCEv2 GID");
}

struct ibv_ah_attr path_to(const struct endpoint *end, union ibv_gid gid)
{
	return (struct ibv_ah_attr){
		.is_global = 1,
		.port_num = end->port,
		.grh = { .dgid = gid, .sgid_index = end->gid_index, .hop_limit = 64 },
	};
}

static void create_qp(struct endpoint *end, struct tuning tuning)
{
	struct ibv_qp_init_attr_ex init = {
		.qp_type = tuning.type,
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.cap = { QUEUE_DEPTH, QUEUE_DEPTH, 1, 1, 0 },
		.pd = end->pd,
		.send_ops_flags = tuning.extended_operations,
		.comp_mask = IBV_QP_INIT_ATTR_PD |
			     (tuning.extended_operations ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
	};
	CHECK(end->qp = ibv_create_qp_ex(end->context, &init));
}

static void move_to(struct endpoint *end, struct ibv_qp_attr *attr, int state, int mask)
{
	attr->qp_state = state;
	CHECK_EQUAL(ibv_modify_qp(end->qp, attr, IBV_QP_STATE | mask), 0);
}

static void make_ready(struct endpoint *end, struct tuning tuning)
{
	struct ibv_qp_attr attr = {
		.port_num = end->port,
		.qkey = QKEY,
		.qp_access_flags = tuning.type == IBV_QPT_RC ? ALL_ACCESS : IBV_ACCESS_REMOTE_WRITE,
		.ah_attr = path_to(end, end->peer.gid),
		.path_mtu = __builtin_ctz(settings.mtu / 256) + IBV_MTU_256,
		.dest_qp_num = end->peer.qpn,
		.rq_psn = tuning.first_psn,
		.sq_psn = tuning.first_psn,
		.max_dest_rd_atomic = tuning.read_depth,
		.max_rd_atomic = tuning.read_depth,
		.min_rnr_timer = tuning.rnr_timer,
		.timeout = tuning.timeout,
		.retry_cnt = tuning.retries,
		.rnr_retry = tuning.rnr_retries,
	};
	attr.ah_attr.grh.traffic_class = tuning.traffic_class;
	int init = IBV_QP_PKEY_INDEX | IBV_QP_PORT, receive = 0, send = IBV_QP_SQ_PSN;
	if (tuning.type == IBV_QPT_UD) {
		init |= IBV_QP_QKEY;
	} else {
		init |= IBV_QP_ACCESS_FLAGS;
		receive |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	}
	if (tuning.type == IBV_QPT_RC) {
		receive |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		send |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			IBV_QP_MAX_QP_RD_ATOMIC;
	}
	move_to(end, &attr, IBV_QPS_INIT, init);
	move_to(end, &attr, IBV_QPS_RTR, receive);
	move_to(end, &attr, IBV_QPS_RTS, send);
}

static void meet_peer(struct endpoint *end)
{
	union ibv_gid gid = gid_of(&settings.local);
	end->peer.gid.global.subnet_prefix = htobe64(exchange(be64toh(gid.global.subnet_prefix)));
	end->peer.gid.global.interface_id = htobe64(exchange(be64toh(gid.global.interface_id)));
	end->peer.address = exchange((uintptr_t)end->buffer);
	end->peer.qpn = exchange(end->qp->qp_num);
	end->peer.rkey = exchange(end->mr->rkey);
}

struct endpoint connect_endpoint(struct tuning tuning)
{
	struct endpoint end = open_device();
	struct ibv_comp_channel *channel = NULL;
	end.buffer = mmap(NULL, tuning.buffer_size, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(end.buffer != MAP_FAILED);
	CHECK(end.pd = ibv_alloc_pd(end.context));
	CHECK(end.mr = ibv_reg_mr(end.pd, end.buffer, tuning.buffer_size, tuning.access));
	CHECK(!tuning.has_channel || (channel = ibv_create_comp_channel(end.context)));
	CHECK(end.cq = ibv_create_cq(end.context, 2 * QUEUE_DEPTH, NULL, channel, 0));
	create_qp(&end, tuning);
	meet_peer(&end);
	printf("remote buffer at %#" PRIx64 "\n", end.peer.address);
	make_ready(&end, tuning);
	barrier();
	return end;
}

struct endpoint connect_sibling(const struct endpoint *first, struct tuning tuning,
				const union ibv_gid *gid)
{
	struct endpoint end = *first;
	create_qp(&end, tuning);
	meet_peer(&end);
	if (gid)
		end.peer.gid = *gid;
	make_ready(&end, tuning);
	barrier();
	return end;
}

void close_endpoint(struct endpoint *end)
{
	step("clean-up");
	barrier();
	struct ibv_wc wc;
	int surplus_completions = ibv_poll_cq(end->cq, 1, &wc);
	CHECK_EQUAL(surplus_completions, 0);
	CHECK(!end->qp || !ibv_destroy_qp(end->qp));
	struct ibv_comp_channel *channel = end->cq->channel;
	size_t size = end->mr->length;
	CHECK(!ibv_destroy_cq(end->cq));
	CHECK(!channel || !ibv_destroy_comp_channel(channel));
	CHECK(!ibv_dereg_mr(end->mr));
	CHECK(!ibv_dealloc_pd(end->pd));
	CHECK(!ibv_close_device(end->context));
	CHECK(!munmap(end->buffer, size));
}

void post(struct endpoint *end, struct request request)
{
	struct ibv_sge sge = { (uintptr_t)end->buffer + request.offset, request.length,
			       end->mr->lkey };
	struct ibv_send_wr *refused, wr = {
		.wr_id = request.offset,
		.opcode = request.opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.sg_list = &sge,
		.num_sge = request.length > 0,
		.imm_data = htonl(request.immediate),
	};
	uint64_t remote = end->peer.address + request.offset;
	if (request.ah) {
		wr.wr.ud.ah = request.ah;
		wr.wr.ud.remote_qpn = end->peer.qpn;
		wr.wr.ud.remote_qkey = request.qkey;
	} else if (request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
		   request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = remote;
		wr.wr.atomic.rkey = end->peer.rkey;
		wr.wr.atomic.compare_add = request.compare_or_add;
		wr.wr.atomic.swap = request.swap;
	} else {
		wr.wr.rdma.remote_addr = remote;
		wr.wr.rdma.rkey = end->peer.rkey;
	}
	if (request.opcode == IBV_WR_SEND_WITH_INV)
		wr.invalidate_rkey = request.immediate;
	CHECK_EQUAL(ibv_post_send(end->qp, &wr, &refused), 0);
}

void post_receive(struct endpoint *end, uint32_t offset, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)end->buffer + offset, length, end->mr->lkey };
	struct ibv_recv_wr *refused, wr = { .wr_id = offset, .sg_list = &sge, .num_sge = 1 };
	CHECK_EQUAL(ibv_post_recv(end->qp, &wr, &refused), 0);
}

struct ibv_wc next_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int64_t deadline = now_ms() + DEADLINE_MS;
	int count;
	while (!(count = ibv_poll_cq(cq, 1, &wc))) {
		CHECK(now_ms() < deadline);
		usleep(500); /* The other end may need this processor. */
	}
	CHECK_EQUAL(count, 1);
	return wc;
}

static struct ibv_wc completion_with(struct endpoint *end, enum ibv_wc_status status)
{
	struct ibv_wc wc = next_completion(end->cq);
	if (wc.status != status)
		fail(__FILE__, __LINE__, "completed with \"%s\", not \"%s\"",
		     ibv_wc_status_str(wc.status), ibv_wc_status_str(status));
	return wc;
}

struct ibv_wc expect(struct endpoint *end, enum ibv_wc_opcode opcode)
{
	struct ibv_wc wc = completion_with(end, IBV_WC_SUCCESS);
	CHECK_EQUAL(wc.opcode, opcode);
	return wc;
}

void expect_status(struct endpoint *end, enum ibv_wc_status status)
{
	completion_with(end, status);
}
