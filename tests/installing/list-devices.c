/* Opens each device, and makes one call to each of the two libraries. */
#include <rdma/rdma_cma.h>
#include <stdio.h>

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	for (struct ibv_device **device = devices; device && *device; device++) {
		struct ibv_context *context = ibv_open_device(*device);
		struct ibv_port_attr port;
		if (!context || ibv_query_port(context, 1, &port))
			return 1;
		printf("%s %s\n", ibv_get_device_name(*device), ibv_port_state_str(port.state));
	}
	return !devices || !rdma_create_event_channel();
}
