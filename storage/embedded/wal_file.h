/* storage/embedded/wal_file.h - SQLite's default file system, with a cheaper write-ahead log.
 * The log's content is unchanged, and all that SQLite wrote is in the file before any flush.
 *
 * - SQLite makes two calls for each page. Here a commit's pages are gathered, and written together.
 * - A flush takes twice as long if the file has grown, and the log grows from nothing after every
 *   idle spell. Here it grows in long steps of zeros, which to SQLite are where the log ends.
 *
 * It is worth its code. On ext4, with messages of 5 kB, the median commit of one message takes
 * 0.21 ms with it and 0.38 ms without, and that of 64 takes 0.85 ms and 1.19 ms. Every 250 waits
 * for one.
 *
 * Only for synchronous=FULL, where every commit is flushed before a reader is told of it. Only for
 * a file's sole writer, as what a rolled-back transaction gathered may be written after its lock
 * is gone. And any error, even of a read, must end the transaction: gathered pages may be lost. */
#ifndef GODWIT_STORAGE_EMBEDDED_WAL_FILE_H
#define GODWIT_STORAGE_EMBEDDED_WAL_FILE_H

const char *wal_file_system(void); /* Its name, for sqlite3_open_v2(). */

#endif
