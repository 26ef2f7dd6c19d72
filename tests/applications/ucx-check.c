/* Tagged messages and puts through UCX, with every byte checked: `ucx-check [SERVER_ADDRESS]`. */
#include "pattern.h"

#include <arpa/inet.h>
#include <poll.h>
#include <string.h>
#include <ucp/api/ucp.h>

enum { PORT = 13337, LARGEST = 1 << 20 };

static const ucp_request_param_t PLAIN;
static uint8_t message[LARGEST], window[LARGEST];
static ucp_worker_h worker;
static int side_channel;

static void open_side_channel(const char *server)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(PORT) };
	side_channel = socket(AF_INET, SOCK_STREAM, 0);
	if (server) {
		CHECK(inet_aton(server, &address.sin_addr));
		CHECK(!connect(side_channel, (void *)&address, sizeof address));
	} else {
		CHECK(!bind(side_channel, (void *)&address, sizeof address) && !listen(side_channel, 1));
		CHECK((side_channel = accept(side_channel, NULL, NULL)) >= 0);
	}
}

/* Trades a few bytes with the other end, and serves it until it gets this far. */
static void *exchange(const void *ours, size_t length)
{
	static _Alignas(uint64_t) char bytes[1024];
	CHECK(length <= sizeof bytes);
	memcpy(bytes, ours, length);
	CHECK(send(side_channel, bytes, sizeof bytes, 0) == sizeof bytes);
	while (!poll(&(struct pollfd){ .fd = side_channel, .events = POLLIN }, 1, 0))
		ucp_worker_progress(worker);
	CHECK(recv(side_channel, bytes, sizeof bytes, MSG_WAITALL) == sizeof bytes);
	return bytes;
}

static void barrier(void)
{
	exchange("", 0);
}

static void finish(ucs_status_ptr_t request)
{
	CHECK(!UCS_PTR_IS_ERR(request));
	if (!request)
		return;
	while (ucp_request_check_status(request) == UCS_INPROGRESS)
		ucp_worker_progress(worker);
	CHECK(ucp_request_check_status(request) == UCS_OK);
	ucp_request_free(request);
}

static ucp_ep_h connect_endpoint(void)
{
	ucp_address_t *address;
	size_t length;
	ucp_ep_h endpoint;
	CHECK(!ucp_worker_get_address(worker, &address, &length));
	ucp_ep_params_t peer = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
				 .address = exchange(address, length) };
	CHECK(!ucp_ep_create(worker, &peer, &endpoint));
	return endpoint;
}

static ucp_rkey_h trade_windows(ucp_context_h context, ucp_ep_h endpoint)
{
	ucp_mem_map_params_t range = {
		.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
		.address = window,
		.length = sizeof window,
	};
	ucp_mem_h memory;
	ucp_rkey_h key;
	void *packed;
	size_t length;
	CHECK(!ucp_mem_map(context, &range, &memory));
	CHECK(!ucp_rkey_pack(context, memory, &packed, &length));
	CHECK(!ucp_ep_rkey_unpack(endpoint, exchange(packed, length), &key));
	return key;
}

int main(int argc, char **argv)
{
	bool is_client = argc > 1;
	ucp_params_t wanted = { .field_mask = UCP_PARAM_FIELD_FEATURES,
				.features = UCP_FEATURE_TAG | UCP_FEATURE_RMA };
	ucp_context_h context;
	open_side_channel(argv[1]);
	CHECK(!ucp_init(&wanted, NULL, &context));
	CHECK(!ucp_worker_create(context, &(ucp_worker_params_t){}, &worker));
	ucp_ep_h endpoint = connect_endpoint();
	ucp_rkey_h key = trade_windows(context, endpoint);
	uint64_t remote = *(uint64_t *)exchange(&(uint64_t){ (uintptr_t)window }, sizeof remote);

	/* The sizes pass through UCX's inline, copying, zero-copy and rendezvous protocols. */
	for (size_t length = 1; length <= LARGEST; length *= 4) {
		if (is_client) {
			fill(message, length, length);
			finish(ucp_tag_send_nbx(endpoint, message, length, length, &PLAIN));
			fill(message, length, length + 1);
			finish(ucp_put_nbx(endpoint, message, length, remote, key, &PLAIN));
			finish(ucp_ep_flush_nbx(endpoint, &PLAIN));
			barrier();
		} else {
			finish(ucp_tag_recv_nbx(worker, message, length, length, UINT64_MAX, &PLAIN));
			barrier();
			CHECK(holds(message, length, length) && holds(window, length, length + 1));
		}
		barrier();
	}
	return 0;
}
