package skim

import "bytes"

const dataField = "data:"

// Events passes the data of server-sent events to a JSON. Its Write never fails.
type Events struct {
	Data *JSON

	column  int  // of the line, counted up to the end of dataField
	other   bool // the line is not data
	afterCR bool
}

func (e *Events) Write(p []byte) (int, error) {
	for line := range bytes.Lines(p) {
		line, ended := bytes.CutSuffix(line, []byte{'\n'})
		for more := true; more; {
			var part []byte
			part, line, more = bytes.Cut(line, []byte{'\r'})
			if e.linePart(part); more {
				e.endLine()
				e.afterCR = true
			}
		}
		if ended && !e.afterCR {
			e.endLine()
		}
		e.afterCR = e.afterCR && !ended
	}
	return len(p), nil
}

func (e *Events) linePart(p []byte) {
	if len(p) == 0 {
		return
	}
	n := min(len(p), len(dataField)-e.column)
	e.other = e.other || string(p[:n]) != dataField[e.column:e.column+n]
	if e.column, e.afterCR = e.column+n, false; !e.other {
		_, _ = e.Data.Write(p[n:])
	}
}

func (e *Events) endLine() {
	if e.column == 0 { // the event is over
		e.Data.Reset()
	}
	e.column, e.other = 0, false
}
