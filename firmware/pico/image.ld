/* All code runs from RAM, so that no miss in the flash cache can delay a bus. src/boot.rs copies it there. */
MEMORY {
    FLASH   : ORIGIN = 0x10000000, LENGTH = 2M
    RAM     : ORIGIN = 0x20000000, LENGTH = 256K
    MAILBOX : ORIGIN = 0x20040000, LENGTH = 4K
}

ENTRY(reset)
stack_top = ORIGIN(RAM) + LENGTH(RAM);

SECTIONS {
    .loader : { KEEP(*(.boot2)) KEEP(*(.loader)) . = ALIGN(256); } > FLASH

    .program : {
        program_start = .;
        KEEP(*(.vectors))
        *(.text .text.* .rodata .rodata.* .data .data.*)
        . = ALIGN(4);
        program_end = .;
    } > RAM AT > FLASH
    program_in_flash = LOADADDR(.program);

    .bss (NOLOAD) : { *(.bss .bss.*) . = ALIGN(4); bss_end = .; } > RAM
    .mailbox (NOLOAD) : { KEEP(*(.mailbox)) } > MAILBOX

    /DISCARD/ : { *(.ARM.exidx .ARM.exidx.* .ARM.extab.*) }
}

/* The deepest calls take about 18K, most of it the session in `main`. */
ASSERT(stack_top - bss_end >= 24K, "too little room is left for the stack");
