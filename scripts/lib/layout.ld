/* A call pays for each page that it touches, so what it needs is kept together. Code that only the
   subcommands run goes after all other code, and the arena after all other variables.
   A symbol that only ends with a crate's name is generic code which that crate happened to emit, and
   identical functions of RawVec are merged under any one of their names. A call may need either. */
SECTIONS {
    .text.vectors : { *(.text.*7raw_vec*) }
    .text.cli : {
        *(.text.*13iptables_shim3cli* .text.*13iptables_shim7inspect* .text.*13iptables_shim7install*)
        *(.text.*clap_builder?* .text.*strsim?* .text.*serde_json?* .text.*serde_core?* .text.*procfs_core?*)
        *(.text.*3std*7process* .text.*hashbrown* .text.*btree* .text.*5slice4sort* .text.*dec2flt*)
    }
} INSERT AFTER .fini;
SECTIONS {
    .bss.arena : { *(.bss.*5ARENA*) }
} INSERT AFTER .bss;
