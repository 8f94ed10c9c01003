package queue

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"strconv"
	"strings"
)

// This file holds the form of a hand-over's stream. docs/formats.md describes it.

const (
	streamTitle   = "sluice queue stream "
	streamVersion = 1
	// maxEntry bounds a line without its payload: five texts of a kilobyte, with every byte escaped.
	maxEntry = 64 << 10
)

// An entry is a line of the stream. It has one of Queue, Pause, Job and End.
type entry struct {
	Queue      string       `json:"queue,omitempty"`
	Pause      *pausedEntry `json:"pause,omitempty"`
	Job        *record      `json:"job,omitempty"`
	Generation int64        `json:"generation,omitempty"` // of the Job
	End        bool         `json:"end,omitempty"`
}

type pausedEntry struct {
	ID      string `json:"id"`
	Account string `json:"account"`
}

// encode relies on encoding/json, which writes neither tabs nor newlines.
func (e *entry) encode() []byte {
	data := mustJSON(e)
	if e.Job != nil {
		data = append(append(data, '\t'), e.Job.payload...)
	}
	return data
}

func decodeEntry(data []byte) (e entry, err error) {
	header, payload, _ := bytes.Cut(data, []byte{'\t'})
	if err = json.Unmarshal(header, &e); e.Job != nil {
		e.Job.payload = bytes.Clone(payload)
	}
	return e, err
}

// A runningSum covers every entry so far, so it also finds lines that are lost, doubled or swapped.
type runningSum uint32

const sumLen = len("01234567 ")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// add returns what begins the entry's line.
func (s *runningSum) add(entry []byte) string {
	*s = runningSum(crc32.Update(uint32(*s), castagnoli, entry))
	return fmt.Sprintf("%08x ", uint32(*s))
}

type streamWriter struct {
	*bufio.Writer // keeps its first error
	sum           runningSum
}

func newStreamWriter(w io.Writer) *streamWriter {
	s := &streamWriter{Writer: bufio.NewWriterSize(w, 32<<10)}
	fmt.Fprintf(s, "%s%d\n", streamTitle, streamVersion)
	return s
}

func (s *streamWriter) add(e entry) error {
	data := e.encode()
	_, err := fmt.Fprintf(s, "%s%s\n", s.sum.add(data), data)
	return err
}

type streamReader struct {
	in         *bufio.Reader
	maxPayload int
	sum        runningSum
	line       int // the number of the last that was read
}

// newStreamReader reads the title.
func newStreamReader(r io.Reader, maxPayload int) (*streamReader, error) {
	s := &streamReader{in: bufio.NewReader(r), maxPayload: maxPayload, line: 1}
	data, err := s.in.ReadSlice('\n')
	title := string(data)
	number, titled := strings.CutPrefix(strings.TrimSuffix(title, "\n"), streamTitle)
	version, _ := strconv.Atoi(number)
	switch {
	case title == "" && errors.Is(err, io.EOF):
		return nil, fmt.Errorf("%w: it is empty", ErrBadStream)
	case strings.HasPrefix(title, `{"ID":`):
		return nil, fmt.Errorf("%w: it looks like the output of Export, and Import reads that of HandOver", ErrBadStream)
	case err != nil && (titled || strings.HasPrefix(streamTitle, title)):
		return nil, s.cut(err)
	case titled && version > streamVersion:
		return nil, fmt.Errorf("the stream was written in format %d by a newer version of sluice; this program reads format %d", version, streamVersion)
	case titled && strings.HasSuffix(number, "\r"):
		return nil, fmt.Errorf("%w: its line endings have been changed", ErrBadStream)
	case !titled || version != streamVersion:
		return nil, fmt.Errorf("%w: it is damaged or something else, since its first line is not \"%s%d\"", ErrBadStream, streamTitle, streamVersion)
	}
	return s, nil
}

// next returns a sound entry. If that is the End, nothing follows it.
func (s *streamReader) next() (entry, error) {
	s.line++
	var line []byte
	for err := bufio.ErrBufferFull; err != nil; {
		var part []byte
		if part, err = s.in.ReadSlice('\n'); err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return entry{}, s.cut(err)
		}
		if line = append(line, part...); len(line)-maxEntry > s.maxPayload {
			return entry{}, fmt.Errorf("%w: line %d of the stream has over %d bytes, and MaxPayload is %d", ErrTooLarge, s.line, len(line), s.maxPayload)
		}
	}
	if len(line) <= sumLen || string(line[:sumLen]) != s.sum.add(line[sumLen:len(line)-1]) {
		return entry{}, s.damaged("fails its checksum")
	}
	e, err := decodeEntry(line[sumLen : len(line)-1])
	if err != nil {
		return entry{}, s.damaged("does not decode")
	}
	if e.End {
		if _, err := s.in.ReadByte(); err == nil {
			return entry{}, s.damaged("is the end, but more follows")
		} else if !errors.Is(err, io.EOF) {
			return entry{}, s.cut(err)
		}
	}
	return e, nil
}

func (s *streamReader) cut(err error) error {
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return fmt.Errorf("%w: it is cut short in line %d: %w", ErrBadStream, s.line, redacted{err})
}

func (s *streamReader) damaged(how string) error {
	return fmt.Errorf("%w: it is damaged: line %d %s", ErrBadStream, s.line, how)
}
