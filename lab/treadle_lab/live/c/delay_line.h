/* Holds each frame that one TAP device sends for a fixed time, and then has another receive it. */
#pragma once

#include <stdint.h>

/* Runs until the first device is deleted. A frame that finds no memory is lost. */
void delay_line_run(int entry_fd, int exit_fd, uint64_t delay_ns);
