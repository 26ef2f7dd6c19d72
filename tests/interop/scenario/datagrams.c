/* UD, to one QP and to a multicast group. */
#include "scenario.h"

#include <arpa/inet.h>
#include <string.h>

enum { MULTICAST_QPN = 0xffffff, INCOMING = 8192 };

static void send_datagram(struct endpoint *end, struct ibv_ah *ah, uint32_t length, uint32_t qkey)
{
	fill(end->buffer, length, length);
	post(end, (struct request){ .opcode = length % 2 ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND,
				    .length = length, .immediate = length, .ah = ah, .qkey = qkey });
}

static void verify_datagram(struct endpoint *end, struct ibv_wc wc, uint32_t length)
{
	CHECK_EQUAL(wc.status, IBV_WC_SUCCESS);
	CHECK_EQUAL(wc.opcode, IBV_WC_RECV);
	CHECK_EQUAL(wc.byte_len, GRH_SIZE + length);
	CHECK_EQUAL(wc.src_qp, end->peer.qpn);
	CHECK(wc.wc_flags & IBV_WC_GRH);
	CHECK_EQUAL(wc.wc_flags & IBV_WC_WITH_IMM ? ntohl(wc.imm_data) : 0, length % 2 ? length : 0);
	verify(end->buffer + INCOMING + GRH_SIZE, length, length);
}

/* The server finds its way back from the received header alone. */
void ud_echo(void)
{
	const uint32_t sizes[] = { 0, 1, settings.mtu - 1, settings.mtu };
	/* With its top bit set, the Q_Key of a request stands for the QP's own. */
	const uint32_t qkey = strcmp(settings.argument, "own-qkey") ? QKEY : 0x80000000;
	struct endpoint end = connect_endpoint(usual_tuning(IBV_QPT_UD));
	for (size_t i = 0; i < COUNT(sizes); i++) {
		step("a datagram of %u bytes", sizes[i]);
		post_receive(&end, INCOMING, GRH_SIZE + settings.mtu);
		barrier();
		struct ibv_ah *ah;
		if (settings.client) {
			struct ibv_ah_attr path = path_to(&end, end.peer.gid);
			CHECK(ah = ibv_create_ah(end.pd, &path));
			send_datagram(&end, ah, sizes[i], qkey);
			expect(&end, IBV_WC_SEND);
			barrier();
			verify_datagram(&end, next_completion(end.cq), sizes[i]);
		} else {
			struct ibv_wc wc = next_completion(end.cq);
			struct ibv_grh *header = (struct ibv_grh *)(end.buffer + INCOMING);
			verify_datagram(&end, wc, sizes[i]);
			CHECK(ah = ibv_create_ah_from_wc(end.pd, &wc, header, end.port));
			barrier();
			send_datagram(&end, ah, sizes[i], QKEY);
			expect(&end, IBV_WC_SEND);
		}
		CHECK(!ibv_destroy_ah(ah));
	}
	close_endpoint(&end);
}

/* Kernel rxe's attach joins no IP group. The argument says that this end must do so itself. */
static void join_ip_group(struct endpoint *end, struct sockaddr_storage group)
{
	struct ibv_gid_entry entry;
	CHECK(!ibv_query_gid_ex(end->context, end->port, end->gid_index, &entry, 0));
	struct group_req request = { .gr_interface = entry.ndev_ifindex, .gr_group = group };
	int level = group.ss_family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6;
	int member = socket(group.ss_family, SOCK_DGRAM, 0);
	CHECK(!setsockopt(member, level, MCAST_JOIN_GROUP, &request, sizeof request));
}

void multicast(void)
{
	const uint32_t sizes[] = { 1, settings.mtu };
	bool ipv4 = settings.local.ss_family == AF_INET;
	struct sockaddr_storage group = parse_address(ipv4 ? "233.252.0.1" : "ff05::db8:0:1");
	union ibv_gid gid = gid_of(&group);
	struct endpoint end = connect_endpoint(usual_tuning(IBV_QPT_UD));
	struct ibv_ah *ah = NULL;
	if (settings.client) {
		struct ibv_ah_attr path = path_to(&end, gid);
		CHECK(ah = ibv_create_ah(end.pd, &path));
		end.peer.qpn = MULTICAST_QPN;
	} else {
		CHECK_EQUAL(ibv_attach_mcast(end.qp, &gid, 0), 0);
		if (!strcmp(settings.argument, "join-ip-group"))
			join_ip_group(&end, group);
	}
	for (size_t i = 0; i < COUNT(sizes); i++) {
		step("a datagram of %u bytes", sizes[i]);
		if (settings.client) {
			barrier();
			send_datagram(&end, ah, sizes[i], QKEY);
			expect(&end, IBV_WC_SEND);
		} else {
			post_receive(&end, INCOMING, GRH_SIZE + settings.mtu);
			barrier();
			verify_datagram(&end, next_completion(end.cq), sizes[i]);
		}
	}
	CHECK_EQUAL(ah ? ibv_destroy_ah(ah) : ibv_detach_mcast(end.qp, &gid, 0), 0);
	close_endpoint(&end);
}
