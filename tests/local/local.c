#include "local.h"

void *shared(size_t length)
{
	void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(memory != MAP_FAILED);
	return memory;
}

int rings(void (*visit)(char *start, size_t length))
{
	FILE *maps = fopen("/proc/self/maps", "r");
	CHECK(maps);
	int count = 0;
	for (char line[512], *start, *end; fgets(line, sizeof line, maps);) {
		if (strstr(line, "rxe-rings") && sscanf(line, "%p-%p", &start, &end) == 2) {
			count++;
			if (visit)
				visit(start, end - start);
		}
	}
	fclose(maps);
	return count;
}

void await_rings(int count)
{
	while (rings(NULL) != count)
		usleep(1000);
}

struct meeting {
	struct neighbour neighbour;
	atomic_uint our_qpn, their_qpn;
	void (*then)(int);
};

static void be_neighbour(void *argument)
{
	struct meeting *meeting = argument;
	struct end *end = &meeting->neighbour.theirs;
	CHECK(rings(NULL) == 0);
	signal(SIGUSR1, meeting->then);
	*end = open_end();
	create_qp(end, rc_attributes(end));
	connect_to(end->qp, meeting->our_qpn, 0);
	meeting->neighbour.rkey = end->mr->rkey;
	meeting->their_qpn = end->qp->qp_num;
	for (;;)
		pause();
}

struct neighbour *start_neighbour(void (*then)(int))
{
	struct meeting *meeting = shared(sizeof *meeting);
	struct end *ours = &meeting->neighbour.ours;
	*ours = open_end();
	create_qp(ours, rc_attributes(ours));
	meeting->our_qpn = ours->qp->qp_num;
	meeting->then = then;
	meeting->neighbour.pid = start_child(be_neighbour, meeting);
	while (!meeting->their_qpn)
		usleep(1000);
	connect_to(ours->qp, meeting->their_qpn, 0);
	return &meeting->neighbour;
}

enum ibv_wc_status write_to_neighbour(struct neighbour *neighbour)
{
	return write_to(&neighbour->ours, LENGTH, neighbour->theirs.buffer, neighbour->rkey);
}

void set_patience(struct ibv_qp *qp, uint8_t timeout, uint8_t retries)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .timeout = timeout, .retry_cnt = retries };
	move_to(qp, IBV_QPS_SQD);
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT));
	move_to(qp, IBV_QPS_RTS);
}

void stop(pid_t child)
{
	CHECK(!kill(child, SIGSTOP) && waitpid(child, NULL, WUNTRACED) == child);
}
