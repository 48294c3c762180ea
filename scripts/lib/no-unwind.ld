/* A panic aborts, so nothing reads the unwind tables, which are a tenth of the binary.
   The C runtime's start-up code refers to its own two entries, so those stay. */
SECTIONS {
    /DISCARD/ : { *(EXCLUDE_FILE(*crtbegin*.o *crtend*.o) .eh_frame) }
} INSERT AFTER .text;
