// The pages in docs/findings/.
import { FINDING_CODES } from '../src/analysis/catalogue/index.ts';
import { groupBy } from '../src/base/util.ts';
import { AREA_TOPICS, explanationOf, renderExplanationMarkdown } from '../src/cli/output/explain.ts';

const NOTICE = '<!-- Written by `npm run docs` from src/analysis/catalogue/. -->\n\n';

const link = (code: string): string => `[\`${code}\`](${code}.md)`;

/** By path. */
export function findingPages(): Record<string, string> {
  const explanations = FINDING_CODES.map(explanationOf);
  const sections = [...groupBy(explanations, ({ area }) => area)].map(([area, ofArea]) => {
    const rows = ofArea.map(({ code, title }) => `| ${link(code)} | ${title} |\n`);
    return `\n## ${area}\n\n${AREA_TOPICS[area]}.\n\n| Code | Finding |\n|---|---|\n${rows.join('')}`;
  });
  const opening = `# Finding codes

\`kubectl proxy-doctor explain CODE\` prints the same text as these pages. An error means that traffic fails or goes to the
wrong place now, and a warning that it is degraded or will fail. The rest are notes, which JSON calls \`info\`.
`;
  return Object.fromEntries([
    ['docs/findings/README.md', NOTICE + opening + sections.join('')],
    ...explanations.map((each) => [`docs/findings/${each.code}.md`, NOTICE + renderExplanationMarkdown(each, link)]),
  ]);
}
