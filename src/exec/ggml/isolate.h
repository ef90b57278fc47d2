/* isolate.h: the plug-in's driver in a child process, which may die and be started again.
 *
 * ggml's RPC client ends its process when a worker's connection breaks, and cannot connect again.
 * Here that costs only the state on the devices: verbs fail, `health` says why, and a thread loads
 * the networks into a new child as soon as all workers answer. */
#pragma once
#include "exec/ggml/devices.h"

/* The children see this process's memory as it is now, so open every program first. */
MUST_USE error_code isolate_open(const device_source *source, driver **out, error_info *err);
