/* Arm's MPS2 board with the AN500 image. FLASH_SIZE, RAM_SIZE and STACK_SIZE are given to the linker. */
MEMORY {
    flash (rx) : ORIGIN = 0, LENGTH = FLASH_SIZE
    ram (rw) : ORIGIN = 0x20000000, LENGTH = RAM_SIZE
}
ENTRY(reset)
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.ARM.exidx*) . = ALIGN(8); } > flash
    .data : { data_start = .; *(.data*) . = ALIGN(8); data_end = .; } > ram AT > flash
    data_image = LOADADDR(.data);
    .bss (NOLOAD) : { bss_start = .; *(.bss*) *(COMMON) . = ALIGN(8); bss_end = .; } > ram
    /* The heap is for the buffer of standard output. */
    .rest (NOLOAD) : { end = .; . += 2048; stack_limit = .; . += STACK_SIZE; stack_top = .; } > ram
}
