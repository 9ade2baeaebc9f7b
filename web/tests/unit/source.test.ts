import { expect, test } from 'vitest';
import { dedented, sourceLink } from '../../src/model/source';

const TEMPLATE = 'https://code.example/{repo}/{path}#L{line}';
const link = (frame: object, repo = 'team/shop') =>
  sourceLink(TEMPLATE, { name: 'f', kind: 'native', line: 7, ...frame }, new Map([['repo', repo]]));

test('a class lies in its package’s folder, and other files where their path says', () => {
  expect(link({ name: 'a.b.C$D.run', kind: 'java', file: 'C.java' })).toBe(
    'https://code.example/team/shop/a/b/C.java#L7',
  );
  expect(link({ file: '/src/main.c' })).toBe('https://code.example/team/shop/src/main.c#L7');
});

test('a value cannot leave its place in the address, and without one there is no link', () => {
  expect(link({ file: '../../a b?.c' }, '../x#')).toBe('https://code.example/x%23/a%20b%3F.c#L7');
  expect([link({}), link({ file: 'a.c' }, '')]).toEqual([undefined, undefined]);
});

test('only the indentation that all lines have goes', () => {
  expect(dedented(['    a {', '', '\t\t\tb', '    }'])).toEqual(['a {', '', '  b', '}']);
});
