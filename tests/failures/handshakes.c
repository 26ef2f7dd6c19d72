/* An id or its process ends before the connection manager has finished with it. */
#include <arpa/inet.h>
#include <poll.h>

#include "support.h"

static void resolve_address(struct rdma_cm_id *id)
{
	CHECK(!rdma_resolve_addr(id, NULL, meeting_place(), 2000));
}

static void resolve_route(struct rdma_cm_id *id)
{
	resolve_address(id);
	await_cm_event(id, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(!rdma_resolve_route(id, 2000));
}

static void join_group(struct rdma_cm_id *id)
{
	struct sockaddr_in group = { .sin_family = AF_INET, .sin_addr = { inet_addr("239.1.2.3") } };
	resolve_address(id);
	await_cm_event(id, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(!rdma_join_multicast(id, (struct sockaddr *)&group, NULL));
}

CASE(an_id_destroyed_while_it_resolves_or_joins_has_no_more_events)
{
	void (*steps[])(struct rdma_cm_id *) = { resolve_address, resolve_route, join_group };
	struct rdma_event_channel *channel = rdma_create_event_channel();

	for (size_t round = 0; round < 10 * COUNT(steps); round++) {
		struct rdma_cm_id *doomed = new_id(channel, RDMA_PS_UDP);
		struct rdma_cm_id *next = new_id(channel, RDMA_PS_UDP);
		struct pollfd event = { .fd = channel->fd, .events = POLLIN };
		steps[round % COUNT(steps)](doomed);
		/* In every other round the event is already waiting. */
		CHECK(round % 2 || poll(&event, 1, -1) == 1);
		CHECK(!rdma_destroy_id(doomed) && !poll(&event, 1, 0));
		resolve_address(next);
		CHECK(await_cm_event(next, RDMA_CM_EVENT_ADDR_RESOLVED) == next);
		CHECK(!rdma_destroy_id(next));
	}
}

static void connect_and_wait(void *unused)
{
	(void)unused;
	start_connecting(rdma_create_event_channel());
	pause();
}

CASE(a_client_killed_while_it_connects_withdraws_its_request)
{
	struct rdma_cm_id *listener = start_listening();
	pid_t client = start_child(connect_and_wait, NULL);
	struct rdma_cm_id *request = await_cm_event(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
	CHECK(!kill(client, SIGKILL));
	CHECK(await_cm_event(request, RDMA_CM_EVENT_REJECTED) == request);
}

static void die_on_the_first_request(void *ready)
{
	struct rdma_cm_id *listener = start_listening();
	CHECK(write(*(int *)ready, "", 1) == 1);
	await_cm_event(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
	raise(SIGKILL);
}

CASE(a_server_killed_before_it_accepts_rejects_the_request_and_frees_its_port)
{
	int ready[2], status;
	CHECK(!pipe(ready));
	pid_t server = start_child(die_on_the_first_request, &ready[1]);
	CHECK(!close(ready[1]) && read(ready[0], &(char){ 0 }, 1) == 1);
	await_cm_event(start_connecting(rdma_create_event_channel()), RDMA_CM_EVENT_REJECTED);
	CHECK(waitpid(server, &status, 0) == server && WTERMSIG(status) == SIGKILL);
	start_listening();
}
