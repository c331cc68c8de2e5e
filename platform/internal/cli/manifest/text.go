package manifest

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const byteOrderMark = "\ufeff"

// Text returns the content as UTF-8 with LF line ends and no byte order mark.
// It reads UTF-8, UTF-16 and UTF-32, with or without a mark.
func (f File) Text() (string, error) {
	text, whole := decode(f.Data)
	// A mark at the start of a later line comes from joining files with cat.
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	text = strings.ReplaceAll(strings.TrimLeft(text, byteOrderMark), "\n"+byteOrderMark, "\n")
	if !whole {
		return "", f.position(text, len(text)).errorf("this is not valid UTF-8 or UTF-16 text: save the file as UTF-8")
	}
	// The copy command of Windows ends joined files with Ctrl-Z.
	return strings.TrimSuffix(text, "\x1a"), nil
}

func (f File) position(text string, offset int) Position {
	return Position{File: f.Name, Line: 1 + strings.Count(text[:min(offset, len(text))], "\n")}
}

// decode returns the text up to the first invalid unit, and whether that is all.
// Without a mark, the zero bytes of the first character give the encoding away.
func decode(data []byte) (text string, whole bool) {
	starts := func(prefix string) bool { return bytes.HasPrefix(data, []byte(prefix)) }
	switch {
	case starts("\x00\x00\xfe\xff"), starts("\x00\x00\x00"):
		return decodeUTF32(data, binary.BigEndian)
	case starts("\xff\xfe\x00\x00"), len(data) >= 4 && string(data[1:4]) == "\x00\x00\x00":
		return decodeUTF32(data, binary.LittleEndian)
	case starts("\xfe\xff"), starts("\x00"):
		return decodeUTF16(data, binary.BigEndian)
	case starts("\xff\xfe"), len(data) >= 2 && data[1] == 0:
		return decodeUTF16(data, binary.LittleEndian)
	}
	for offset := 0; offset < len(data); {
		r, size := utf8.DecodeRune(data[offset:])
		if r == utf8.RuneError && size == 1 {
			return string(data[:offset]), false
		}
		offset += size
	}
	return string(data), true
}

func decodeUTF16(data []byte, order binary.ByteOrder) (string, bool) {
	var text strings.Builder
	for ; len(data) >= 2; data = data[2:] {
		r := rune(order.Uint16(data))
		if utf16.IsSurrogate(r) {
			if len(data) < 4 {
				break
			}
			if r = utf16.DecodeRune(r, rune(order.Uint16(data[2:]))); r == utf8.RuneError {
				break
			}
			data = data[2:]
		}
		text.WriteRune(r)
	}
	return text.String(), len(data) == 0
}

func decodeUTF32(data []byte, order binary.ByteOrder) (string, bool) {
	var text strings.Builder
	for ; len(data) >= 4; data = data[4:] {
		unit := order.Uint32(data)
		if unit > utf8.MaxRune || !utf8.ValidRune(rune(unit)) {
			break
		}
		text.WriteRune(rune(unit))
	}
	return text.String(), len(data) == 0
}
