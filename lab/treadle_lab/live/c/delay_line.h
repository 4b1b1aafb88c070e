/* Holds each frame that a TAP device sends for a fixed time, and then has the device receive it. */
#pragma once

#include <stdint.h>

/* Runs until the device is deleted. A frame that finds no memory, or the device down, is lost. */
void delay_line_run(int tap_fd, uint64_t delay_ns);
