/* server/config/reference.h - writes the tables of docs/reference/settings.md. */
#ifndef GODWIT_SERVER_CONFIG_REFERENCE_H
#define GODWIT_SERVER_CONFIG_REFERENCE_H

#include <stdio.h>

#include "base/buf.h"

/* Copies page up to its marker line and appends the tables. False if it has no such line. */
bool reference_renew(FILE *page, struct buf *out);

#endif
