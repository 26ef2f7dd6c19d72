#include "cases.h"

static struct {
	const char *name;
	void (*body)(void);
} cases[128];
static int case_count;

void add_case(const char *name, void (*body)(void))
{
	cases[case_count].name = name;
	cases[case_count++].body = body;
}

int main(int argc, char **argv)
{
	setvbuf(stdout, NULL, _IOLBF, 0);
	const char *wanted = argc == 2 ? argv[1] : "";
	for (int i = 0; i < case_count; i++) {
		if (!strcmp(cases[i].name, wanted)) {
			cases[i].body();
			return 0;
		}
	}
	printf("no such case\n");
	return 2;
}

struct ibv_context *open_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	CHECK(devices && devices[0]);
	struct ibv_context *context = ibv_open_device(devices[0]);
	CHECK(context);
	ibv_free_device_list(devices);
	return context;
}

char *map(size_t length, int protection)
{
	char *memory = mmap(NULL, length, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	CHECK(memory != MAP_FAILED);
	return memory;
}

struct end open_end(void)
{
	struct end end = { .context = open_device(), .buffer = map(LENGTH, PROT_READ | PROT_WRITE) };
	CHECK(end.pd = ibv_alloc_pd(end.context));
	CHECK(end.cq = ibv_create_cq(end.context, 64, NULL, NULL, 0));
	CHECK(end.mr = ibv_reg_mr(end.pd, end.buffer, LENGTH, ALL_ACCESS));
	return end;
}

struct ibv_qp_init_attr_ex rc_attributes(const struct end *end)
{
	return (struct ibv_qp_init_attr_ex){
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.cap = { .max_send_wr = 16, .max_recv_wr = 16, .max_send_sge = 2, .max_recv_sge = 2,
			 .max_inline_data = 64 },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = end->pd,
	};
}

void create_qp(struct end *end, struct ibv_qp_init_attr_ex attributes)
{
	CHECK(end->qp = ibv_create_qp_ex(end->context, &attributes));
}

struct ibv_ah_attr own_address(struct ibv_context *context)
{
	struct ibv_ah_attr address = { .grh = { .sgid_index = 1, .hop_limit = 1 }, .is_global = 1, .port_num = 1 };
	CHECK(!ibv_query_gid(context, 1, 1, &address.grh.dgid));
	return address;
}

void to_init(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1,
				    .qp_access_flags = ALL_ACCESS & ~IBV_ACCESS_MW_BIND };
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
}

void connect_to(struct ibv_qp *qp, uint32_t peer, uint32_t psn)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .dest_qp_num = peer,
		.ah_attr = own_address(qp->context), .max_rd_atomic = 4, .max_dest_rd_atomic = 4,
		.min_rnr_timer = 1, .timeout = 15, .retry_cnt = 7, .rnr_retry = 7,
		.rq_psn = psn, .sq_psn = psn,
	};
	to_init(qp);
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
			     IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void complete_end(struct end *end)
{
	if (!end->context)
		*end = open_end();
	if (!end->qp)
		create_qp(end, rc_attributes(end));
}

void connect_ends(struct end *a, struct end *b)
{
	complete_end(a);
	complete_end(b);
	connect_to(a->qp, b->qp->qp_num, 0);
	connect_to(b->qp, a->qp->qp_num, 0);
}

struct ibv_qp_ex *connect_extended(struct end *a, struct end *b, uint64_t operations)
{
	*a = open_end();
	struct ibv_qp_init_attr_ex attributes = rc_attributes(a);
	attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	attributes.send_ops_flags = operations;
	create_qp(a, attributes);
	connect_ends(a, b);
	return ibv_qp_to_qp_ex(a->qp);
}

struct ibv_sge buffer_of(const struct end *end, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)end->buffer, length, end->mr->lkey };
}

int post(struct end *end, enum ibv_wr_opcode opcode, struct ibv_sge sge, void *remote, uint32_t rkey)
{
	struct ibv_send_wr *bad, request = {
		.sg_list = &sge, .num_sge = 1, .opcode = opcode, .wr.rdma = { (uintptr_t)remote, rkey },
	};
	return ibv_post_send(end->qp, &request, &bad);
}

int post_receive(struct end *end, struct ibv_sge sge)
{
	struct ibv_recv_wr *bad, request = { .sg_list = &sge, .num_sge = 1 };
	if (end->qp->srq)
		return ibv_post_srq_recv(end->qp->srq, &request, &bad);
	return ibv_post_recv(end->qp, &request, &bad);
}

struct ibv_wc completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count;
	while (!(count = ibv_poll_cq(cq, 1, &wc)))
		usleep(100);
	CHECK(count == 1);
	return wc;
}

enum ibv_wc_status write_to(struct end *end, uint32_t length, void *remote, uint32_t rkey)
{
	CHECK(!post(end, IBV_WR_RDMA_WRITE, buffer_of(end, length), remote, rkey));
	return completion(end->cq).status;
}

struct ibv_async_event await_event(struct ibv_context *context, enum ibv_event_type type)
{
	struct ibv_async_event event;
	do {
		CHECK(!ibv_get_async_event(context, &event));
		ibv_ack_async_event(&event);
	} while (event.event_type != type);
	return event;
}
