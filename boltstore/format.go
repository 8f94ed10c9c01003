package boltstore

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strconv"

	bolt "go.etcd.io/bbolt"
)

// The layout of the file, which docs/formats.md describes.
const (
	formatVersion = 1
	formatBucket  = "sluice"
	formatKey     = "format"
	spacePrefix   = "/"
	maxKeyLen     = 32_000
)

// pageSize is twice the usual. Each commit rewrites the list of free pages, and
// with smaller ones that list dominates once a large backlog has drained.
const pageSize = 8192

// pageFill is above bbolt's half because queues append, and never return to
// fill the rest.
const pageFill = 0.85

func bucketName(space string) []byte { return []byte(spacePrefix + space) }

// checkFormat accepts a file of this format, or a blank one.
func checkFormat(tx *bolt.Tx) (blank bool, err error) {
	bucket := tx.Bucket([]byte(formatBucket))
	if bucket == nil {
		if name, _ := tx.Cursor().First(); name != nil {
			return false, fmt.Errorf("%w: it is another program's bbolt database", ErrForeign)
		}
		return true, nil
	}
	version, err := strconv.Atoi(string(bucket.Get([]byte(formatKey))))
	switch {
	case err != nil || version < 1:
		return false, fmt.Errorf("%w: its format version is unreadable", ErrDamaged)
	case version > formatVersion:
		return false, fmt.Errorf("%w: it has format %d, and this program reads format %d", ErrNewer, version, formatVersion)
	}
	return false, nil
}

func writeFormat(tx *bolt.Tx) error {
	bucket, err := tx.CreateBucket([]byte(formatBucket))
	if err != nil {
		return err
	}
	if err := bucket.Put([]byte(formatKey), []byte(strconv.Itoa(formatVersion))); err != nil {
		return err
	}
	return tx.Commit()
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value)
}

// seal appends a checksum, since bbolt keeps none for data.
func seal(key, value []byte) []byte {
	sealed := append(make([]byte, 0, len(value)+crc32.Size), value...)
	return binary.BigEndian.AppendUint32(sealed, checksum(key, value))
}

func unseal(key, sealed []byte) (value []byte, ok bool) {
	n := len(sealed) - crc32.Size
	if n < 0 {
		return nil, false
	}
	return sealed[:n:n], binary.BigEndian.Uint32(sealed[n:]) == checksum(key, sealed[:n])
}
