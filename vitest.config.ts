import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    globalSetup: 'test/support/build.ts',
    projects: [
      {
        test: {
          name: 'offline',
          include: ['test/**/*.test.{ts,tsx}'],
          exclude: ['test/cluster/**'],
          testTimeout: 60_000,
        },
      },
      {
        test: { name: 'cluster', include: ['test/cluster/**/*.test.ts'], testTimeout: 240_000, hookTimeout: 600_000 },
      },
    ],
  },
});
