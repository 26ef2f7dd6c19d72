#include "support.h"

#include <arpa/inet.h>
#include <sys/time.h>
#include <time.h>

bool is_filled(const char *bytes, size_t length, char value)
{
	for (size_t i = 0; i < length; i++)
		if (bytes[i] != value)
			return false;
	return true;
}

void send_checked(struct end *from, struct end *to, char mark)
{
	memset(from->buffer, mark, LENGTH);
	memset(to->buffer, ~mark, LENGTH);
	CHECK(!post_receive(to, buffer_of(to, LENGTH)));
	CHECK(!post(from, IBV_WR_SEND, buffer_of(from, LENGTH), NULL, 0));
	CHECK(completion(to->cq).status == IBV_WC_SUCCESS && is_filled(to->buffer, LENGTH, mark));
	CHECK(completion(from->cq).status == IBV_WC_SUCCESS);
}

static void *keep_sending(void *argument)
{
	struct traffic *traffic = argument;
	for (; !traffic->stopping; traffic->messages++)
		send_checked(&traffic->sender, &traffic->receiver, traffic->messages);
	return NULL;
}

struct traffic *start_traffic(void)
{
	struct traffic *traffic = calloc(1, sizeof *traffic);
	connect_ends(&traffic->sender, &traffic->receiver);
	traffic->thread = spawn(keep_sending, traffic);
	await_progress(traffic);
	return traffic;
}

void await_progress(struct traffic *traffic)
{
	for (unsigned goal = traffic->messages + 2; traffic->messages < goal;)
		usleep(100);
}

void stop_traffic(struct traffic *traffic)
{
	await_progress(traffic);
	traffic->stopping = true;
	CHECK(!pthread_join(traffic->thread, NULL));
	close_end(&traffic->sender);
	close_end(&traffic->receiver);
	free(traffic);
}

struct end open_end_with_channel(void)
{
	struct end end = open_end();
	struct ibv_comp_channel *channel = ibv_create_comp_channel(end.context);
	CHECK(channel && !ibv_destroy_cq(end.cq));
	CHECK(end.cq = ibv_create_cq(end.context, 64, NULL, channel, 0));
	return end;
}

void close_end(struct end *end)
{
	struct ibv_comp_channel *channel = end->cq->channel;
	CHECK(!end->qp || !ibv_destroy_qp(end->qp));
	CHECK(!ibv_destroy_cq(end->cq));
	CHECK(!channel || !ibv_destroy_comp_channel(channel));
	CHECK(!ibv_dereg_mr(end->mr) && !ibv_dealloc_pd(end->pd));
	CHECK(!ibv_close_device(end->context) && !munmap(end->buffer, LENGTH));
}

void move_to(struct ibv_qp *qp, enum ibv_qp_state state)
{
	CHECK(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE));
}

struct sockaddr *meeting_place(void)
{
	static struct sockaddr_in address;
	address = (struct sockaddr_in){ AF_INET, htons(7471), { htonl(INADDR_LOOPBACK) }, {} };
	return (struct sockaddr *)&address;
}

struct rdma_cm_id *start_listening(void)
{
	struct rdma_cm_id *id = new_id(rdma_create_event_channel(), RDMA_PS_TCP);
	CHECK(!rdma_bind_addr(id, meeting_place()) && !rdma_listen(id, 1));
	return id;
}

struct rdma_cm_id *start_connecting(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id = new_id(channel, RDMA_PS_TCP);
	CHECK(!rdma_resolve_addr(id, NULL, meeting_place(), 2000));
	await_cm_event(id, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(!rdma_resolve_route(id, 2000));
	await_cm_event(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
	CHECK(!rdma_connect(with_qp(id), NULL));
	return id;
}

struct rdma_cm_id *new_id(struct rdma_event_channel *channel, enum rdma_port_space space)
{
	struct rdma_cm_id *id;
	CHECK(channel && !rdma_create_id(channel, &id, NULL, space));
	return id;
}

struct rdma_cm_id *await_cm_event(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	AWAIT(rdma_get_cm_event(id->channel, &event));
	CHECK(event->event == type);
	id = event->id;
	CHECK(!rdma_ack_cm_event(event));
	return id;
}

struct rdma_cm_id *with_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC };
	CHECK(!rdma_create_qp(id, NULL, &attr));
	return id;
}

pthread_t spawn(void *(*body)(void *), void *argument)
{
	pthread_t thread;
	CHECK(!pthread_create(&thread, NULL, body, argument));
	return thread;
}

pid_t start_child(void (*body)(void *), void *argument)
{
	pid_t child = fork();
	CHECK(child >= 0);
	if (!child) {
		alarm(60);
		body(argument);
		exit(0);
	}
	return child;
}

void await_success(pid_t child)
{
	int status;
	CHECK(waitpid(child, &status, 0) == child);
	if (status)
		printf("a child ended with wait status %#x\n", status);
	CHECK(!status);
}

void start_ticking(void (*handler)(int))
{
	struct timeval period = { .tv_usec = 50 };
	CHECK(!sigaction(SIGALRM, &(struct sigaction){ .sa_handler = handler }, NULL));
	CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){ period, period }, NULL));
}

double seconds_on(clockid_t clock)
{
	struct timespec time;
	CHECK(!clock_gettime(clock, &time));
	return time.tv_sec + time.tv_nsec / 1e9;
}
