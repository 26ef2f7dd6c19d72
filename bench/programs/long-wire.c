/*
 * A cable with a delay, for kernels without netem. It makes two taps and carries frames between
 * them until it is killed. Move the taps into namespaces once it has announced "ready".
 *
 *   long-wire TAP TAP ONE_WAY_MICROSECONDS batches         carry batches whole, which is fast
 *   long-wire TAP TAP ONE_WAY_MICROSECONDS packets [LOSS]  have the kernel split them first, and
 *                                                          lose LOSS percent each way, at random
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

/* A direction holds 10 Gb/s for 100 ms. Beyond that, frames wait in the tap. */
enum { LARGEST_FRAME = 66000, WIRE_BYTES = 128 << 20, FRAMES_IN_A_TURN = 16 };
/* TUN_F_USO4 and TUN_F_USO6, which headers older than Linux 6.2 lack. */
enum { UDP_BATCHES = 0x20 | 0x40, TCP_BATCHES = TUN_F_TSO4 | TUN_F_TSO6 | TUN_F_TSO_ECN };

static const uint64_t SECOND = 1000000000, NEVER = UINT64_MAX;

struct frame {
	uint64_t due, length;
	char bytes[];
};

/* The ring has one frame of slack past its end, so a frame never wraps. */
struct direction {
	int from, to;
	char *ring;
	uint64_t head, tail;
};

static uint64_t delay;
static double loss;

static uint64_t now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

static int open_tap(const char *name, unsigned long offloads)
{
	struct ifreq request = { .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR };
	strncpy(request.ifr_name, name, IFNAMSIZ - 1);
	int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
	if (fd < 0 || ioctl(fd, TUNSETIFF, &request))
		err(1, "cannot make the tap %s", name);
	if (ioctl(fd, TUNSETOFFLOAD, offloads))
		err(1, "cannot set the offloads of %s (batches need Linux 6.2)", name);
	return fd;
}

static struct direction direction(int from, int to)
{
	char *ring = malloc(WIRE_BYTES + sizeof(struct frame) + LARGEST_FRAME);
	if (!ring)
		err(1, "no memory for the wire");
	return (struct direction){ .from = from, .to = to, .ring = ring };
}

static struct frame *frame_at(const struct direction *way, uint64_t position)
{
	return (struct frame *)(way->ring + position % WIRE_BYTES);
}

static uint64_t after(uint64_t position, const struct frame *frame)
{
	uint64_t size = (sizeof *frame + frame->length + 15) & ~15ull;
	uint64_t left = WIRE_BYTES - position % WIRE_BYTES;
	return position + (size < left ? size : left);
}

static int has_room(const struct direction *way)
{
	return way->tail - way->head < WIRE_BYTES - 2 * LARGEST_FRAME;
}

static uint64_t next_due(const struct direction *way)
{
	return way->head == way->tail ? NEVER : frame_at(way, way->head)->due;
}

static void take(struct direction *way)
{
	for (int i = 0; i < FRAMES_IN_A_TURN && has_room(way); i++) {
		struct frame *frame = frame_at(way, way->tail);
		ssize_t length = read(way->from, frame->bytes, LARGEST_FRAME);
		if (length <= 0)
			return;
		if (drand48() < loss)
			continue;
		frame->due = now() + delay;
		frame->length = length;
		way->tail = after(way->tail, frame);
	}
}

static void deliver(struct direction *way)
{
	for (int i = 0; i < FRAMES_IN_A_TURN && next_due(way) <= now(); i++) {
		struct frame *frame = frame_at(way, way->head);
		/* This fails while the tap is down, as a cable would. */
		(void)!write(way->to, frame->bytes, frame->length);
		way->head = after(way->head, frame);
	}
}

static void wait_for_work(const struct direction ways[2])
{
	uint64_t due = NEVER, time = now();
	struct pollfd taps[2];
	for (int i = 0; i < 2; i++) {
		due = next_due(&ways[i]) < due ? next_due(&ways[i]) : due;
		taps[i] = (struct pollfd){ ways[i].from, has_room(&ways[i]) ? POLLIN : 0, 0 };
	}
	if (due <= time)
		return;
	struct timespec wait = { (due - time) / SECOND, (due - time) % SECOND };
	ppoll(taps, 2, due == NEVER ? NULL : &wait, NULL);
	/* A tap that is down reports an error at once, for as long as it is down. */
	if ((taps[0].revents | taps[1].revents) & POLLERR)
		usleep(1000);
}

int main(int argc, char **argv)
{
	int batches = argc == 5 && !strcmp(argv[4], "batches");
	if (!batches && (argc < 5 || argc > 6 || strcmp(argv[4], "packets")))
		errx(2, "usage: long-wire TAP TAP ONE_WAY_MICROSECONDS batches|packets [LOSS]");
	delay = atoll(argv[3]) * 1000;
	loss = argc == 6 ? atof(argv[5]) / 100 : 0;
	srand48(now());

	unsigned long offloads = TUN_F_CSUM | (batches ? TCP_BATCHES | UDP_BATCHES : 0);
	int a = open_tap(argv[1], offloads), b = open_tap(argv[2], offloads);
	struct direction ways[] = { direction(a, b), direction(b, a) };
	prctl(PR_SET_TIMERSLACK, 1000);
	fputs("ready\n", stderr);
	for (;;) {
		for (int i = 0; i < 2; i++) {
			take(&ways[i]);
			deliver(&ways[i]);
		}
		wait_for_work(ways);
	}
}
