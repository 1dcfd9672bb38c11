/* shutdown/control.h - the drain's frames, on the channel between the master and a child. None has
 * a payload. server/ipc/frame.h continues the numbers, and says who may send each. */
#ifndef GODWIT_SHUTDOWN_CONTROL_H
#define GODWIT_SHUTDOWN_CONTROL_H

enum control_frame {
    CONTROL_CLOSING,
    CONTROL_FINISH,
    CONTROL_FINISHING, /* The child's answer: it takes no new work. */
    DRAIN_FRAME_TYPES
};

#endif
