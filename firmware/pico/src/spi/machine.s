@ The machine of flatbridge_link::plan, on the wires. Compiled Rust takes 240 cycles for a byte that changes node, and at
@ 12.5 MHz there are 128. Names in braces are offsets into the structs of machine.rs.
@
@ r0 the byte      r3 the address   r5 the bytes left in the node   r7 the log's count   r9  the plan's first node
@ r1, r2 scratch   r4 the node      r6 the PIO block                r8 the log           r10 the changes
@ r11 the reply to the last byte    r12 0x01010101                  lr the reply to this one

.equ FSTAT, 0x04
.equ ANSWERER_TX, 0x14
.equ ANSWERER_RX, 0x24
.equ SNIFFER_RX, 0x28

@ Puts the next part of a byte in r0, or ends the transfer if the chip selects change first.
.macro next_bits
1:  ldr r0, [r6, #FSTAT]
    lsrs r0, r0, #10
    bcc 2f
    lsrs r0, r0, #2
    bcs 1b
    b spi_deselected
2:  ldr r0, [r6, #ANSWERER_RX]
.endm

@ Takes a byte, and replies with the one that r1 points to.
.macro exchange
    ldrb r0, [r1]
    mov r1, r12
    muls r0, r1
    str r0, [r6, #ANSWERER_TX]
    mov lr, r0
    next_bits
    lsls r2, r0, #2
    next_bits
    orrs r0, r2
    mov r11, lr
    ldr r1, [r6, #SNIFFER_RX]
.endm

@ Takes a byte, and replies with the one that it picks from the table at r1.
.macro exchange_indexed
    ldr r2, [r4, #{MASK}]
    next_bits
    lsls r0, r0, #2
    ands r2, r0
    ldr r2, [r1, r2]
    str r2, [r6, #ANSWERER_TX]
    movs r2, r0
    next_bits
    orrs r0, r2
    ldr r1, [r6, #SNIFFER_RX]
.endm

@ Logs r1.
.macro log
    lsls r2, r7, #32 - {LOG_BITS}
    lsrs r2, r2, #30 - {LOG_BITS}
    add r2, r8
    str r1, [r2, #4]
    adds r7, #1
    mov r2, r8
    str r7, [r2]
.endm

@ Turns the address in r1 into a pointer.
.macro place
    ldr r2, [r4, #{MASK}]
    ands r1, r2
    ldr r2, [r4, #{PAGES}]
    cmp r2, #0
    beq 1f
    lsrs r0, r1, #12
    ldrb r0, [r2, r0]
    lsls r0, r0, #27
    lsls r1, r1, #20
    lsrs r1, r1, #5
    orrs r1, r0
    lsrs r1, r1, #15
1:  ldr r2, [r4, #{WINDOW}]
    adds r1, r2
.endm

.macro find_origin
    ldr r1, [r4, #{FLAG}]
    cmp r1, #0
    beq 1f
    ldrb r3, [r1]
1:  ldr r2, [r4, #{KEEP}]
    ands r3, r2
    ldrb r2, [r4, #{SKIP}]
    adds r3, r2
.endm

.macro count_up
    adds r3, #1
    ldr r1, [r4, #{FLAG}]
    cmp r1, #0
    beq 1f
    ldrb r2, [r1]
    adds r2, #1
    strb r2, [r1]
1:
.endm

@ Follows the byte's branch, or counts it and goes round again, or on to the next node.
.macro advance again
    ldr r1, [r4, #{BRANCHES}]
    ldrb r1, [r1, r0]
    cmp r1, #0
    bne 1f
    subs r5, #1
    bne \again
    ldrb r1, [r4, #{NEXT}]
1:  b spi_enter
.endm

.macro entry name
    .global \name
    .thumb_func
\name:
.endm

.section .text.spi_machine, "ax"

entry spi_answer
    push {{r0, r4-r7, lr}}
    mov r4, r8
    mov r5, r9
    mov r6, r10
    mov r7, r11
    push {{r4-r7}}
    ldm r0!, {{r1-r7}}
    mov r9, r1
    mov r11, r2
    mov r8, r7
    ldr r7, [r7]
    movs r1, #0
    mov r10, r1
    ldr r1, =0x01010101
    mov r12, r1
    ldr r1, [r4, #{RESUME}]
    bx r1
.ltorg

entry spi_fixed
0:  ldr r1, [r4, #{REPLY}]
    exchange
    log
    advance 0b

entry spi_command
0:  ldr r1, [r4, #{WINDOW}]
    exchange_indexed
    log
    movs r3, r0
    advance 0b

entry spi_address
0:  ldr r1, [r4, #{REPLY}]
    exchange
    log
    lsls r3, r3, #8
    orrs r3, r0
    advance 0b

entry spi_lookup
0:  lsls r3, r3, #8
    movs r1, r3
    place
    exchange_indexed
    log
    orrs r3, r0
    advance 0b

@ The node's number is in r1.
spi_enter:
    add r1, r9
    uxtb r1, r1
    movs r4, #{NODE_LEN}
    muls r4, r1
    ldr r1, ={NODES}
    adds r4, r1
    ldrh r5, [r4, #{LENGTH}]
    ldrb r1, [r4, #{CHANGES}]
    add r10, r1
    ldr r0, [r4, #{ENTER}]
    ldr r1, [r4, #{EFFECT}]
    cmp r1, #0
    bne 1f
    bx r0
1:  ldrb r2, [r1]
    mov lr, r0
    ldrb r0, [r4, #{AND}]
    ands r2, r0
    ldrb r0, [r4, #{OR}]
    orrs r2, r0
    strb r2, [r1]
    bx lr
.ltorg

spi_deselected:
    ldr r0, [sp, #16]
    adds r0, #4
    mov r2, r11
    stm r0!, {{r2-r5}}
    mov r0, r10
    pop {{r4-r7}}
    mov r8, r4
    mov r9, r5
    mov r10, r6
    mov r11, r7
    pop {{r1, r4-r7, pc}}

entry spi_enter_read
    find_origin
entry spi_read
0:  movs r1, r3
    place
    exchange
    log
    count_up
    advance 0b

.macro write_through name, clears
entry spi_enter_\name
    find_origin
entry spi_\name
0:  ldr r1, [r4, #{REPLY}]
    exchange
    log
    ldr r1, [r4, #{MASK}]
    ands r1, r3
    ldr r2, [r4, #{WINDOW}]
    adds r1, r2
  .if \clears
    ldrb r2, [r1]
    bics r2, r0
    strb r2, [r1]
  .else
    strb r0, [r1]
  .endif
    count_up
    advance 0b
.endm

write_through write, 0
write_through clear, 1

entry spi_enter_wait
    ldr r1, [r4, #{FLAG}]
    movs r2, #0
    strb r2, [r1]
entry spi_wait
0:  ldr r1, [r4, #{REPLY}]
    exchange
    ldr r2, [r4, #{FLAG}]
    ldrb r2, [r2]
    cmp r2, #0
    beq 3f
    movs r5, #1
    lsls r2, r5, #16
    orrs r1, r2
3:  log
    advance 0b
