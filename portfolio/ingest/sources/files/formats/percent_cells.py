"""Spreadsheets store a cell formatted as 57% as 0.57. These functions rewrite it as the text `57%`."""

import re

_BUILT_IN_PERCENT_FORMATS = {b"9", b"10"}  # 0% and 0.00%
_NUMBER = rb"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_NUMBER_CELL = re.compile(
    rb'<c (?P<reference>r="\w+" )?s="(?P<style>\d+)"(?: t="n")?>'
    rb"(?:<f\b[^<]*(?:</f>)?)?<v>(?P<value>%b)</v></c>" % _NUMBER
)


def find_percent_styles(styles_xml: bytes) -> set[bytes]:
    """Return the indexes of the cell styles that multiply by 100. A quoted or escaped % does not."""
    format_ids = set(_BUILT_IN_PERCENT_FORMATS)
    for tag in re.findall(rb"<numFmt [^<]*", styles_xml):
        code, format_id = (re.search(rb'%b="([^"]*)"' % name, tag) for name in (b"formatCode", b"numFmtId"))
        if code and format_id and b"%" in re.sub(rb"&quot;.*?&quot;|[\\_*].", b"", code[1]):
            format_ids.add(format_id[1])
    cell_styles = styles_xml.partition(b"<cellXfs")[2].partition(b"</cellXfs>")[0]
    matches = (re.search(rb'numFmtId="(\d+)"', tag) for tag in re.findall(rb"<xf\b[^<]*", cell_styles))
    return {b"%d" % index for index, match in enumerate(matches) if match and match[1] in format_ids}


def expand_ods_percent_cells(content_xml: bytes) -> bytes:
    def expand_cell(cell: re.Match[bytes]) -> bytes:
        return re.sub(
            rb'office:value="(%b)"' % _NUMBER,
            lambda value: b'office:string-value="%.9e%%"' % (100 * float(value[1])),
            cell[0].replace(b'value-type="percentage"', b'value-type="string"'),
        )

    return re.sub(rb'<table:table-cell [^<>]*office:value-type="percentage"[^<>]*', expand_cell, content_xml)


def expand_xlsx_percent_cells(sheet_xml: bytes, percent_styles: set[bytes]) -> bytes:
    def expand_cell(cell: re.Match[bytes]) -> bytes:
        if cell["style"] not in percent_styles:
            return cell[0]
        percent = 100 * float(cell["value"])
        return b'<c %bt="inlineStr"><is><t>%.9e%%</t></is></c>' % (cell["reference"] or b"", percent)

    return _NUMBER_CELL.sub(expand_cell, sheet_xml) if percent_styles else sheet_xml
