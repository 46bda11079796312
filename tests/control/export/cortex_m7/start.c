/* Start-up for a Cortex-M7 with no operating system. The C library talks to the host by semihosting. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern char data_image[], data_start[], data_end[], bss_start[], bss_end[], stack_limit[], stack_top[];
void initialise_monitor_handles(void);
int main(void);

enum { UNTOUCHED = 0x5a };

static void fault(void) { _Exit(99); }

void reset(void)
{
    volatile char *deepest = stack_limit;
    int status;
    *(volatile unsigned *)0xE000ED88 |= 0xFu << 20; /* CPACR: switch the floating-point unit on */
    __asm__ volatile("dsb\n isb");
    memcpy(data_start, data_image, (size_t)(data_end - data_start));
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    memset(stack_limit, UNTOUCHED, (size_t)(stack_top - stack_limit) - 256);
    initialise_monitor_handles();
    status = main();
    while (*deepest == UNTOUCHED) {
        deepest++;
    }
    printf("stack %d\n", (int)(stack_top - deepest));
    fflush(stdout);
    _Exit(deepest == stack_limit ? 98 : status);
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[6])(void);
} vectors = {stack_top, {reset, fault, fault, fault, fault, fault}};
