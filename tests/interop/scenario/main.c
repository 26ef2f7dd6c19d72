#include "scenario.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct settings settings;

static const struct {
	const char *name;
	void (*run)(void);
} scenarios[] = {
	{ "send", rc_send },
	{ "write", rc_write },
	{ "read", rc_read },
	{ "atomics", rc_atomics },
	{ "uc", uc_transfers },
	{ "one", one_transfer },
	{ "psn-wrap", psn_wrap },
	{ "pipeline", pipeline },
	{ "send-and", send_and_fetch },
	{ "read-depth", read_depth },
	{ "lone-read", lone_read },
	{ "stream", stream },
	{ "flood", flood },
	{ "beside-waiters", beside_waiters },
	{ "beside-failures", beside_failures },
	{ "incast", incast },
	{ "send-with-invalidate", send_with_invalidate },
	{ "atomic-write", atomic_write },
	{ "ud", ud_echo },
	{ "multicast", multicast },
	{ "receiver-not-ready", receiver_not_ready },
	{ "remote-access", remote_access },
	{ "send-too-long", send_too_long },
	{ "dead-peer", dead_peer },
	{ "uc-cut-short", uc_cut_short },
	{ "reject", cm_reject },
	{ "no-listener", cm_no_listener },
	{ "disconnect", cm_disconnect },
	{ "killed", cm_killed },
	{ "reconnect", cm_reconnect },
};

static int usage(void)
{
	fputs("usage: scenario device ADDRESS   (print the device and GID index that have it)\n"
	      "       scenario NAME[=ARGUMENT] PATH_MTU LOCAL_ADDRESS [SERVER_ADDRESS]\n"
	      "names:",
	      stderr);
	for (size_t i = 0; i < COUNT(scenarios); i++)
		fprintf(stderr, " %s", scenarios[i].name);
	fputc('\n', stderr);
	return 2;
}

int main(int argc, char **argv)
{
	setvbuf(stdout, NULL, _IOLBF, 0);
	if (argc == 3 && !strcmp(argv[1], "device")) {
		settings.local = parse_address(argv[2]);
		struct endpoint end = open_device();
		printf("%s %u\n", ibv_get_device_name(end.context->device), end.gid_index);
		return 0;
	}
	if (argc != 4 && argc != 5)
		return usage();

	char *rest = argv[1];
	const char *name = strsep(&rest, "=");
	settings = (struct settings){
		.client = argc == 5,
		.argument = rest ? rest : "",
		.mtu = atoi(argv[2]),
		.local = parse_address(argv[3]),
		.server = parse_address(argv[argc - 1]),
	};
	for (size_t i = 0; i < COUNT(scenarios); i++) {
		if (strcmp(name, scenarios[i].name))
			continue;
		open_side_channel();
		scenarios[i].run();
		puts("passed");
		return 0;
	}
	return usage();
}
