/* Sends the SRP example what the kernel's initiator never would: srp-initiator ADDRESS
 *
 * The disk has 4,096 blocks. This leaves its first 768 KiB filled with the byte 0x5a.
 */
#include "../cm/common.h"
#include <endian.h>

#define BLOCKS 4096
#define LENGTH (768 << 10)

static struct rdma_cm_id *id;
static struct ibv_mr *region;
static struct {
	unsigned char request[256], response[256], data[LENGTH];
} memory;
static unsigned char *const request = memory.request, *const response = memory.response;

static void put(unsigned char *at, uint64_t value, int bytes)
{
	while (bytes--)
		at[bytes] = value, value >>= 8;
}

/* Returns the reason for a refusal, or 0. */
static unsigned log_in(const char *address, unsigned request_len)
{
	unsigned char login[56] = { [9] = 6 };
	put(login + 12, request_len, 4);
	add_qp(id = route_to(new_id(NULL), address_of(address)), NULL);
	CHECK(region = ibv_reg_mr(id->pd, &memory, sizeof memory, 7));
	OK(rdma_connect(id, &(struct rdma_conn_param){ login, sizeof login, 4, 0, 1, 7, 7, 0, 0 }));
	struct rdma_cm_event *event;
	OK(rdma_get_cm_event(id->channel, &event));
	const unsigned char *answer = event->param.conn.private_data;
	CHECK(answer[0] == (event->event == RDMA_CM_EVENT_ESTABLISHED ? 0xc0 : 0xc2));
	unsigned reason = answer[0] == 0xc0 ? 0 : be32toh(*(uint32_t *)(answer + 4));
	OK(rdma_ack_cm_event(event));
	return reason;
}

static void extent(unsigned char *at, size_t offset, unsigned len)
{
	put(at, (uintptr_t)memory.data + offset, 8);
	put(at + 8, region->rkey, 4);
	put(at + 12, len, 4);
}

/* Prepares a READ(16) or WRITE(16), 64 bytes long, with one extent. */
static void command(int opcode, uint64_t first, unsigned blocks, unsigned len)
{
	memset(request, 0, sizeof memory.request);
	request[0] = 2, request[5] = opcode == 0x8a ? 0x10 : 0x01, request[32] = opcode;
	put(request + 8, random(), 8);
	put(request + 34, first, 8);
	put(request + 42, blocks, 4);
	extent(request + 48, 0, len);
}

/* Sends the request, and returns its sense key and codes, or 0. */
static unsigned sense(size_t len)
{
	struct ibv_wc wc;
	OK(rdma_post_recv(id, NULL, response, sizeof memory.response, region));
	OK(rdma_post_send(id, NULL, request, len, region, 0));
	CHECK(rdma_get_send_comp(id, &wc) == 1 && !wc.status);
	CHECK(rdma_get_recv_comp(id, &wc) == 1 && !wc.status && response[0] == 0xc1);
	CHECK(len < 16 || !memcmp(request + 8, response + 8, 8));
	return response[19] ? response[38] << 16 | response[48] << 8 | response[49] : 0;
}

int main(int argc, char **argv)
{
	CHECK(argc == 2 && log_in(argv[1], 0) == 0x10000 && log_in(argv[1], 1 << 30) == 0x10002);
	OK(log_in(argv[1], 256));

	memset(memory.data, 0x5a, LENGTH);
	command(0x8a, 0, LENGTH / 512, LENGTH);
	OK(sense(64));
	memset(memory.data, 0, LENGTH);
	command(0x88, 0, LENGTH / 512, 32);
	request[5] = 2, request[7] = 2;
	put(request + 64, LENGTH, 4);
	extent(request + 68, 1000, LENGTH - 1000);
	extent(request + 84, 0, 1000);
	OK(sense(100));
	CHECK(memory.data[0] == 0x5a && !memcmp(memory.data, memory.data + 1, LENGTH - 1));

	/* That list, cut short anywhere, or with a total that is not its sum. */
	for (size_t len = 0; len < 100; len++)
		CHECK(sense(len) == 0x050e03);
	request[67]++;
	CHECK(sense(100) == 0x050e03);

	memset(memory.data, 0xee, LENGTH);
	const uint64_t beyond[][2] = { { BLOCKS, 1 }, { BLOCKS - 1, 2 }, { -1, 2 }, { 1ull << 55, 1 } };
	for (int i = 0; i < 8; i++) {
		command(i & 1 ? 0x88 : 0x8a, beyond[i / 2][0], beyond[i / 2][1], 1024);
		CHECK(sense(64) == 0x052100);
	}
	command(0x8a, 0, 2, 1023);
	CHECK(sense(64) == 0x050e03);
	command(0xc7, 0, 0, 0);
	CHECK(sense(64) == 0x052000);
	command(0x8a, 0, 1, 512), request[21] = 1;
	CHECK(sense(64) == 0x052500);
	command(0x8a, 0, 1, 512), request[5] = 0x70;
	CHECK(sense(64) == 0x050e03);
	request[0] = 0x55;
	CHECK(sense(64) == 0x050e03);
	request[0] = 1;
	CHECK(sense(48) == 0 && response[18] == 1);

	/* A second login from the same port ends the first. */
	struct rdma_cm_id *first = id;
	OK(log_in(argv[1], 256));
	expect(first->channel, RDMA_CM_EVENT_DISCONNECTED);

	/* A wrong key can only end the session. */
	command(0x8a, 0, 1, 512), request[56] ^= 0x40;
	OK(rdma_post_send(id, NULL, request, 64, region, 0));
	expect(id->channel, RDMA_CM_EVENT_DISCONNECTED);
	return 0;
}
