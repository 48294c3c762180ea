/* Without unwind tables an unwinder could do nothing, so the musl build leaves it out. The standard
   library still refers to one, to print a backtrace just before it aborts. It now aborts at once. */
EXTERN(abort)
PROVIDE(_Unwind_Backtrace = abort);
PROVIDE(_Unwind_FindEnclosingFunction = abort);
PROVIDE(_Unwind_GetCFA = abort);
PROVIDE(_Unwind_GetDataRelBase = abort);
PROVIDE(_Unwind_GetIP = abort);
PROVIDE(_Unwind_GetIPInfo = abort);
PROVIDE(_Unwind_GetLanguageSpecificData = abort);
PROVIDE(_Unwind_GetRegionStart = abort);
PROVIDE(_Unwind_GetTextRelBase = abort);
PROVIDE(_Unwind_Resume = abort);
PROVIDE(_Unwind_SetGR = abort);
PROVIDE(_Unwind_SetIP = abort);
/* The same on 32-bit Arm. */
PROVIDE(_Unwind_VRS_Get = abort);
PROVIDE(_Unwind_VRS_Set = abort);
PROVIDE(__aeabi_unwind_cpp_pr0 = abort);
PROVIDE(__aeabi_unwind_cpp_pr1 = abort);
PROVIDE(__gnu_unwind_frame = abort);
